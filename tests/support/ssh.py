"""Real OpenSSH servers on loopback: a login node that prints a banner, behind a jump host."""

import contextlib
import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.commands import eventually, parent_of

# Login nodes often forbid forwarding, so only the jump host allows it.
_SERVER = """
ListenAddress {address}:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/authorized_keys
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
Banner {folder}/banner
AllowTcpForwarding {forwarding}
SetEnv {env}
"""
_CLIENT = """
Host *
    IdentityFile {folder}/key
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile {folder}/known_hosts
    StrictHostKeyChecking accept-new
"""


def free_port(address="127.0.0.1"):
    """It stays bound, so that nobody else is given it. Servers can still listen there, as they set SO_REUSEADDR."""
    held = socket.socket()
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind((address, 0))
    port = held.getsockname()[1]
    held.detach()
    return port


class Sshd:
    """One server, which `ssh -F config NAME` reaches. `prefix` is a command to start it under, such as nsenter."""

    def __init__(self, servers, name, env, *, forwarding, address, prefix):
        self.name, self.home = name, servers.folder / f"{name}-home"
        self.home.mkdir()
        self.address, self.port = address, free_port()
        self._conf, self._log = servers.folder / f"{name}.conf", servers.folder / f"{name}.log"
        self._prefix, self._process = prefix, None
        # With a home of its own, a login reads and leaves nothing in the real one.
        env = {"HOME": self.home, **{name: os.environ[name] for name in ("DOCKER_HOST", "CONTAINER_HOST")}, **env}
        words = " ".join(f'"{key}={value}"' for key, value in env.items())
        values = {"address": address, "port": self.port, "forwarding": "yes" if forwarding else "no", "env": words}
        self._conf.write_text(_SERVER.format(folder=servers.folder, **values))
        self.start()

    def start(self):
        earlier = self.log.count("Server listening")
        sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        self._process = subprocess.Popen([*self._prefix, sshd, "-D", "-f", self._conf, "-E", self._log])
        eventually(lambda: self.log.count("Server listening") > earlier or self._process.poll() is not None)
        assert self._process.poll() is None, self.log

    def cut(self):
        """End the server and its connections. What they started gets only the end of its input."""
        if self._process.poll() is None:
            self.signal_all(signal.SIGKILL)
            self._process.wait()

    def signal_all(self, number):
        """STOP makes the connections hang without a word, as a lost network does."""
        family = [self._process.pid]
        for pid in family:
            family += _sshd_children(pid)
        for pid in family:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    @property
    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    @property
    def logins(self):
        return self.log.count("Accepted publickey")


def _sshd_children(parent):
    children = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if parent_of(entry.name) == parent and (entry / "comm").read_text().startswith("sshd"):
                children.append(int(entry.name))
    return children


class SshServers:
    def __init__(self, folder):
        self.folder, self.config = folder, folder / "config"
        self._servers = []
        for name in ("host_key", "key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
        shutil.copy(folder / "key.pub", folder / "authorized_keys")
        (folder / "banner").write_text("Welcome to <the> cluster | 12345\n")
        self.config.write_text(_CLIENT.format(folder=folder))

    @property
    def options(self):
        return ("-F", str(self.config))

    def host(self, name, env=(), *, forwarding=False, address="127.0.0.1", prefix=()):
        server = Sshd(self, name, dict(env), forwarding=forwarding, address=address, prefix=prefix)
        self._servers.append(server)
        with self.config.open("a") as config:
            config.write(f"Host {name}\n    HostName {address}\n    Port {server.port}\n")
        return server

    def login_node(self, env=(), **placing):
        """Gives the server, whose `keys` are the lines of a site file that lead to it through the jump host."""
        self.jump = self.host("jump", forwarding=True)
        head = self.host("head", env, **placing)
        head.destination, head.options = f"{getpass.getuser()}@head", (*self.options, "-J", "jump")
        head.keys = f'ssh = "{head.destination}"\nssh_options = {json.dumps(head.options)}'
        return head

    def close(self):
        for server in self._servers:
            server.cut()


@pytest.fixture
def ssh_servers():
    assert shutil.which("ssh-keygen"), "OpenSSH is not installed; run tools/install-components"
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="ssh-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        os.chmod(folder, 0o755)
        with contextlib.closing(SshServers(Path(folder))) as servers:
            yield servers
