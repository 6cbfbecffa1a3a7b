"""Every kind of site behind one face, with the means to watch its requests and to spoil them."""

import contextlib
import os
import sys
from typing import ClassVar

import pytest

from support.batch import Wrappers, real, write_command
from support.commands import lines_of
from support.ec2 import parameters
from support.hosts import PlainHosts
from towline_core.site import Shape

BENCHES = [
    *(real("slurm"), "pbs", "torque", real("gridengine"), "lsf"),
    *(real(kind, pytest.mark.thorough) for kind in ("kubernetes", "ec2", "slurm-over-ssh")),
    real("ssh"),
]

_TELLING_REQUESTS_APART = f"""
[ $# = 3 ] || exec {sys.executable} "$@"
request=$(cat)
case $request in *'"start":'*) name=start-job ;; *'"cancel": ["'*) name=cancel-job ;; *) name=list-jobs ;; esac
printf %s "$request" | $name "$@"
"""


class Bench:
    keys: ClassVar = {}  # of SiteSpec, which lead to it
    lasting = Shape(1, 600)  # a shape whose allocation stays listed, in `lasting_state`
    lasting_state = "running"
    gpu_options: ClassVar = {}
    route = "127.0.0.1"
    keeps_all_output = True  # and not only that of a failure


class CommandBench(Bench):
    """Subclasses name the `submit`, `queries` and `cancel` commands."""

    def __init__(self, wrappers):
        self.wrap, self._folder = wrappers, wrappers.folder

    def watch(self):
        for name in (self.submit, self.cancel, *self.queries):
            record = f'echo {name} >>{self._folder}/calls; {{ echo "$@"; env; }} >>{self._folder}/seen'
            self.wrap(name, f'{record}; echo "Welcome <you> | {{ 2 }}"; echo Hi >&2; real "$@"')

    def calls(self):
        return lines_of(self._folder / "calls")

    def exposed(self):
        """What the other users of the site could have seen."""
        return (self._folder / "seen").read_text()

    def lose_the_answer_to_submit(self):
        self.wrap(self.submit, 'real "$@" >/dev/null; kill -KILL $$')

    def damage_listings(self, how):
        self.wrap(self.queries[-1], {"failed": "exit 1", "blank": "exit 0", "cut": 'real "$@" | head -c 45'}[how])

    def refuse_cancel(self, job_id, words):
        self.wrap(self.cancel, f"echo 'job {job_id}: {words}' >&2; exit 1")

    def mend(self):
        self.wrap.remove_all()


class BatchBench(CommandBench):
    lasting_state = "pending"

    def __init__(self, wrappers, cluster, login=None):
        super().__init__(wrappers)
        self.submit, self.queries, self.cancel = cluster.submit, cluster.queries, cluster.cancel
        self.lasting = Shape(1, 60, directives=(cluster.hold,))
        if login:
            self.keys, self.route = {"ssh": login.destination, "ssh_options": login.options}, None


class HostsBench(CommandBench):
    """One Python program answers every request, so each kind of request is given a command that can be wrapped."""

    submit, queries, cancel = "start-job", ("list-jobs", "list-jobs"), "cancel-job"
    route = None

    def __init__(self, wrappers, hosts, commands):
        super().__init__(wrappers)
        self.keys = {"hosts": hosts.hosts, "ssh_options": hosts.ssh_options}
        write_command(commands, "python3", _TELLING_REQUESTS_APART)
        for name in (self.submit, self.cancel, *self.queries):
            write_command(commands, name, f'exec {sys.executable} "$@"')


class CloudBench(Bench):
    """Subclasses name the `submit`, `queries` and `cancel` requests, and say how a refusal reads."""

    def __init__(self, front):
        self._front = front

    def watch(self):
        self._front.requests.clear()

    def calls(self):
        return [name for name, _ in self._front.requests]

    def lose_the_answer_to_submit(self):
        self._front.spoil(self.submit, lambda request, forward: forward(request) and None)

    def damage_listings(self, how):
        def fault(request, forward):
            return {"failed": (500, b"sorry"), "blank": (200, b""), "cut": (200, forward(request)[1][:200])}[how]

        self._front.spoil(self.queries[-1], fault)

    def refuse_cancel(self, job_id, words):
        self._front.spoil(self.cancel, lambda *_: (403, (self.refusal % words).encode()))

    def mend(self):
        self._front.mend()


class KubernetesBench(CloudBench):
    submit, queries, cancel = "POST jobs", ("GET jobs", "GET pods"), "DELETE jobs"
    refusal = '{"kind": "Status", "message": "%s"}'
    lasting, lasting_state = Shape(1, 600, constraint="pool=none"), "pending"
    keeps_all_output = False

    def __init__(self, namespace):
        super().__init__(namespace.front)
        self.keys = {"options": {"kubeconfig": namespace.front_kubeconfig}}

    def exposed(self):
        return str([request for name, request in self._front.requests if name != "POST secrets"])


class Ec2Bench(CloudBench):
    submit, queries, cancel = "RunInstances", ("DescribeInstances",), "TerminateInstances"
    refusal = "<Response><Errors><Error><Code>No</Code><Message>%s</Message></Error></Errors></Response>"

    def __init__(self, region):
        super().__init__(region.front)
        self._region = region

    @property
    def gpu_options(self):
        """moto has no image with a GPU driver."""
        images = self._region.call("describe_images", Filters=[{"Name": "name", "Values": ["al2023-ami-2*x86_64"]}])
        return {"image": images["Images"][0]["ImageId"]}

    def exposed(self):
        return str([parameters(request) | {"UserData": ""} for _, request in self._front.requests])


@pytest.fixture
def bench(request, bench_name, tmp_path, monkeypatch):
    with contextlib.ExitStack() as stack:
        opened = _open(bench_name, request.getfixturevalue, tmp_path, monkeypatch, stack)
        yield opened
        opened.mend()


def _open(name, fixture, folder, monkeypatch, stack):
    if name == "kubernetes":
        return KubernetesBench(fixture("namespace"))
    if name == "ec2":
        return Ec2Bench(fixture("region"))
    if name == "ssh":
        wrappers = Wrappers(folder / "wrappers", f"{folder}/commands:{os.environ['PATH']}")
        hosts = PlainHosts(fixture("ssh_servers"), {"PATH": wrappers.path})
        return HostsBench(wrappers, stack.enter_context(contextlib.closing(hosts)), folder / "commands")
    cluster = fixture("cluster")
    wrappers = Wrappers(folder / "wrappers", os.environ["PATH"])
    if name.endswith("-over-ssh"):
        return BatchBench(wrappers, cluster, fixture("ssh_servers").login_node({**cluster.env, "PATH": wrappers.path}))
    monkeypatch.setenv("PATH", wrappers.path)
    return BatchBench(wrappers, cluster)
