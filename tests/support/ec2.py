"""moto as EC2, and stand-in instances that run their user data."""

import base64
import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from urllib.parse import parse_qsl

import httpx
import pytest

from support.batch import write_command
from support.commands import eventually, lines_of
from support.containers import as_user, folder_of
from support.front import Front
from support.ssh import free_port

UNPRIVILEGED = 65534 if os.getuid() == 0 else None

# Root only within its own namespaces, which hide this machine's systemd and cloud-init.
_BOOT = """
for folder in /run /var/lib /var/tmp; do mount -t tmpfs none $folder; done
install -D -m 600 "$1" /var/lib/cloud/instance/user-data.txt
mkdir /var/lib/cloud/scripts; mount --bind scripts /var/lib/cloud/scripts
exec "$2"
"""
_SYSTEMD_RUN = """
while [ "$1" != /bin/bash ]; do if [ "$1" = -E ]; then export "$2"; fi; shift; done
echo $$ >service.new; mv service.new service; exec "$@"
"""


class Machine:
    """An unprivileged process, whose commands that would alter a machine only record that they were called."""

    def __init__(self, folder, user_data):
        self.folder = folder
        (folder / "scripts").mkdir(parents=True)
        for name in ("shutdown", "poweroff", "useradd", "systemd-run"):
            action = _SYSTEMD_RUN if name == "systemd-run" else ""
            write_command(folder / "bin", name, f'echo {name} "$@" >>{folder}/calls\n{action}')
        (folder / "user-data").write_bytes(user_data)
        (folder / "user-data").chmod(0o755)
        for path in (folder, folder / "scripts"):
            path.chmod(0o777)

    def boot(self, recorded="user-data", script="./user-data"):
        """`recorded` is the file that cloud-init would hold as this machine's user data."""
        return self.run("unshare", "--map-root-user", "--mount", "sh", "-ec", _BOOT, "-", recorded, script)

    def run(self, *argv):
        with (self.folder / "console").open("a") as console:
            streams = {"stdin": subprocess.DEVNULL, "stdout": console, "stderr": console}
            options = {
                "env": {"PATH": f"{self.folder}/bin:{os.defpath}", "AWS_EC2_METADATA_DISABLED": "true"},
                "cwd": self.folder,
                **streams,
            }
            self.process = subprocess.Popen(as_user(list(argv), UNPRIVILEGED), start_new_session=True, **options)
        return self.process

    def shut_down(self):
        """As systemd would: TERM for the service's main process."""
        with contextlib.suppress(ProcessLookupError):
            for pid in lines_of(self.folder / "service") if self.process.poll() is None else ():
                return os.kill(int(pid), signal.SIGTERM)
        return self.kill()

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    @property
    def calls(self):
        return lines_of(self.folder / "calls")

    @property
    def console(self):
        printed = "".join(f"[   9.5] cloud-init[7]: {line}\r\n" for line in lines_of(self.folder / "console"))
        return f"[   0.0] Linux version 6\r\n{printed}[  12.0] reboot: Power down\r\n"


class Region:
    """Boots each instance that is started through `front`, unless `boots` is false, and ends it when it powers off."""

    def __init__(self, moto, folder):
        self.boots, self.machines = True, {}
        self._moto, self._folder = moto, folder
        self._threads, self._lives = ThreadPoolExecutor(16), []
        self.front = Front(lambda request: parameters(request)["Action"], self._forward)

    def call(self, operation, **arguments):
        with self._moto.lock:
            return getattr(self._moto.client, operation)(**arguments)

    def instances(self):
        """Those that run."""
        found = self.call("describe_instances", Filters=[{"Name": "instance-state-name", "Values": ["running"]}])
        return [instance for reservation in found["Reservations"] for instance in reservation["Instances"]]

    def user_data(self, instance_id):
        attribute = self.call("describe_instance_attribute", InstanceId=instance_id, Attribute="userData")
        return base64.b64decode(attribute["UserData"]["Value"])

    def close(self):
        self.front.close()
        for machine in self.machines.values():
            machine.kill()
        self._threads.shutdown()
        for life in self._lives:
            life.result()
        for instance in self.instances():
            self.call("terminate_instances", InstanceIds=[instance["InstanceId"]])

    def _forward(self, request):
        asked, (status, body) = parameters(request), self._moto.forward(request)
        named = re.findall(r"<instanceId>([^<]+)", body.decode(), re.IGNORECASE)
        if asked["Action"] == "RunInstances" and status == 200 and self.boots:
            self._boot(named[0])
        for machine in filter(None, map(self.machines.get, named)):
            if asked["Action"] == "TerminateInstances":
                machine.shut_down()
            elif asked["Action"] == "GetConsoleOutput":
                body = re.sub(rb"(?i)(?<=<output>)[^<]*", base64.b64encode(machine.console.encode()), body)
        return status, body

    def _boot(self, instance_id):
        machine = Machine(self._folder / instance_id, self.user_data(instance_id))
        machine.boot()
        self.machines[instance_id] = machine
        self._lives.append(self._threads.submit(self._await_power_off, instance_id, machine))

    def _await_power_off(self, instance_id, machine):
        machine.process.wait()
        if "poweroff" in machine.calls:
            self.call("terminate_instances", InstanceIds=[instance_id])


def parameters(request):
    return dict(parse_qsl(request.body.decode()))


class Moto:
    def __init__(self, port):
        import boto3  # comes with the components

        self.lock = threading.Lock()  # moto's state is not safe for threads
        self._http = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120)
        self.client = boto3.Session().client("ec2", endpoint_url=str(self._http.base_url))
        self._catalog = {}

    def forward(self, request):
        """No test adds a type or an image, and moto takes seconds to list them."""
        if parameters(request)["Action"] not in ("DescribeInstanceTypes", "DescribeImages"):
            return self._ask(request)
        if request.body not in self._catalog:
            self._catalog[request.body] = self._ask(request)
        return self._catalog[request.body]

    def _ask(self, request):
        with self.lock:
            response = self._http.post(request.path, headers=request.headers, content=request.body)
        return response.status_code, response.content


def _is_listening(server, port):
    assert server.poll() is None, "moto did not start; run `make components`"
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    """While it runs, this process has dummy keys and none of the user's AWS settings."""
    from botocore.loaders import create_loader  # comes with the components

    port, folder = free_port(), tmp_path_factory.mktemp("moto")
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        settings = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy", "DEFAULT_REGION": "us-east-1"}
        settings |= dict.fromkeys(("CONFIG_FILE", "SHARED_CREDENTIALS_FILE"), str(folder / "absent"))
        settings |= {"EC2_METADATA_DISABLED": "true", "ENDPOINT_URL": f"http://127.0.0.1:{port}"}
        for name, value in settings.items():
            patch.setenv(f"AWS_{name}", value)
        patch.setenv("no_proxy", "*")
        # Each new adapter would parse the whole description of EC2's API again.
        patch.setattr("botocore.session.create_loader", cache(create_loader))
        argv = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        with subprocess.Popen(argv, stdout=log, stderr=log) as server:
            try:
                eventually(lambda: _is_listening(server, port))
                yield Moto(port)
            finally:
                server.kill()


@pytest.fixture
def region(moto, monkeypatch):
    """It is the default region of this process, and of those that it starts."""
    with folder_of(UNPRIVILEGED) as folder, contextlib.closing(Region(moto, folder)) as opened:
        monkeypatch.setenv("AWS_ENDPOINT_URL", opened.front.url)
        yield opened
