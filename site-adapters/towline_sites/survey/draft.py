"""Choose a draft's shapes, and try each against the cluster as `site add` would."""

import re
import socket
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from towline_core.errors import InputError, did_you_mean
from towline_core.site import Shape, SiteSpec
from towline_core.site_file import parse_site
from towline_sites.kinds import open_adapter
from towline_sites.shell import LocalShell, Shell, SshShell
from towline_sites.survey import sizing
from towline_sites.survey.cluster import Queue
from towline_sites.survey.systems import SYSTEMS, detect
from towline_sites.survey.text import Entry, site_text

_SPOOL = "~/.towline-spool"
# Each trial is a request to a scheduler that others share.
_QUEUES_TO_TRY = 3


@dataclass(frozen=True)
class Draft:
    text: str
    spec: SiteSpec | None  # what the text says; None if every shape in it is commented out
    refusals: list[str]


def draft_site(
    *,
    ssh: str | None = None,
    ssh_options: Sequence[str] = (),
    name: str | None = None,
    kind: str | None = None,
    account: str | None = None,
) -> Draft:
    """ssh may ask the person at the terminal for a password."""
    site = _given(ssh, tuple(ssh_options), name, kind)
    shell = _shell(site)
    kind = detect(shell, kind)
    cluster = SYSTEMS[kind].read(shell)
    site = replace(site, kind=kind, name=name or _site_name(cluster.name, ssh))
    trials = _Trials(site, account)
    entries = trials.choose(cluster.queues)
    text = site_text(site, entries + _others(cluster.queues, entries, account), cluster.accounts)
    return Draft(text, _parsed(text) if any(entry.in_use for entry in entries) else None, trials.refusals)


def _given(ssh: str | None, ssh_options: tuple[str, ...], name: str | None, kind: str | None) -> SiteSpec:
    """The user's own values, checked as in a site file before ssh sees any."""
    if kind is not None and kind not in SYSTEMS:
        fix = did_you_mean(kind, SYSTEMS) or f"The kinds that have queues are {', '.join(SYSTEMS)}."
        raise InputError(f"cannot draft a site of the kind {kind!r}", fix=fix)
    if ssh_options and not ssh:
        raise InputError("there are options for ssh, but no host", fix="Add --ssh me@host.")
    site = SiteSpec(name or "cluster", "slurm", (), ssh, ssh_options, spool=_SPOOL if ssh else None)
    return _parsed(site_text(site, [Entry("", Shape(1, 60), in_use=True)]))


def _parsed(text: str) -> SiteSpec:
    try:
        return parse_site(text, Path("site.toml"))
    except InputError as error:
        raise InputError(error.cause, fix=error.fix) from None  # there is no file yet to point into


def _shell(site: SiteSpec) -> Shell:
    shell = SshShell(site.ssh, site.ssh_options) if site.ssh else LocalShell()
    if isinstance(shell, SshShell):
        shell.log_in()
    shell.account()  # so that a machine where nothing runs does not pass for one without a batch system
    return shell


def _site_name(cluster: str | None, ssh: str | None) -> str:
    host = ssh.removeprefix("ssh://").rpartition("@")[2] if ssh else socket.gethostname()
    name = cluster or re.split(r"[.:]", host)[0]
    return re.sub(r"[^A-Za-z0-9._-]+", "-", name).strip("._-")[:64] or "cluster"


class _Trials:
    def __init__(self, site: SiteSpec, account: str | None) -> None:
        self._site = site
        self._account = account
        self._entries: list[Entry] = []
        self.refusals: list[str] = []

    def choose(self, queues: list[Queue]) -> list[Entry]:
        """One shape without GPUs and one with, and then those that were refused."""
        plain = self._first_granted([(each, sizing.shape_for(each, gpu=False)) for each in sizing.cpu_queues(queues)])
        # On its own, a GPU shape would get every task.
        if plain:
            offers = [(each, sizing.gpu_shape_beside(plain, each)) for each in sizing.gpu_queues(queues)]
            self._first_granted([(queue, shape) for queue, shape in offers if shape])
        return sorted(self._entries, key=lambda entry: not entry.in_use)

    def _first_granted(self, offers: list[tuple[Queue, Shape]]) -> Shape | None:
        for queue, offer in offers[:_QUEUES_TO_TRY]:
            shapes = sizing.humbler(replace(offer, account=self._account))
            refusals = []
            for shape in shapes:
                if not (refusal := self._refusal(shape)):
                    self._entries.append(Entry(_purpose(queue, shape), shape, in_use=True))
                    return shape
                refusals.append(refusal)
            # The humblest shape's refusal is the one that size does not explain.
            self.refusals.append(f"The cluster refuses a shape in {queue.name}: {refusals[-1]}")
            self._entries.append(Entry(self.refusals[-1], shapes[0]))
        return None

    def _refusal(self, shape: Shape) -> str | None:
        with tempfile.TemporaryDirectory() as folder:
            try:
                open_adapter(replace(self._site, shapes=(shape,)), Path(folder)).check()
            except InputError as error:
                return error.cause.split("cannot run: ", 1)[-1]
        return None


def _purpose(queue: Queue, shape: Shape) -> str:
    if shape.gpus:
        return "For tasks that ask for a GPU."
    return "The default queue." if queue.is_default else "The most ordinary queue that takes your jobs."


def _others(queues: list[Queue], entries: list[Entry], account: str | None) -> list[Entry]:
    seen = {entry.shape.queue for entry in entries if entry.shape}
    others = [queue for queue in queues if queue.name not in seen]
    shapes = [sizing.shape_for(each, gpu=sizing.is_for_gpus(each, queues)) for each in others if not each.obstacle]
    remark = "Not tried. Uncomment it to use this queue."
    return [
        *(Entry(remark, replace(shape, account=account)) for shape in shapes),
        *(Entry(f"The queue {queue.name} {queue.obstacle}.") for queue in others if queue.obstacle),
    ]
