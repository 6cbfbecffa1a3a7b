"""Two plain hosts, for a site of the kind "ssh": real OpenSSH servers on this machine."""

import contextlib
import fcntl
import json
import os
import shutil
import signal

from support.commands import eventually
from towline_sites.hosts.keeper import records_folder


class PlainHosts:
    """Each has this machine's CPUs and memory, and two pretend GPUs. Given one home, they count as one machine."""

    def __init__(self, ssh_servers, env=()):
        env = {"CUDA_VISIBLE_DEVICES": "0,1", **dict(env)}
        self.hosts, self.ssh_options = ("box1", "box2"), ssh_servers.options
        self.servers = {name: ssh_servers.host(name, env) for name in self.hosts}
        self._records = {records_folder(str(env.get("HOME", server.home))) for server in self.servers.values()}

    @property
    def keys(self):
        """The lines of a site file that lead to them."""
        return f"hosts = {json.dumps(self.hosts)}\nssh_options = {json.dumps(self.ssh_options)}"

    def keepers(self):
        """The process that keeps each live allocation, by tag. This needs no SSH."""
        pids = {}
        for path in (path for folder in self._records for path in folder.glob("*")):
            with contextlib.suppress(FileNotFoundError, ValueError), path.open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    record = json.load(file)
                    pids[record["tag"]] = record["pid"]
        return pids

    def close(self):
        for pid in self.keepers().values():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        eventually(lambda: not self.keepers())
        for folder in self._records:
            shutil.rmtree(folder, ignore_errors=True)
