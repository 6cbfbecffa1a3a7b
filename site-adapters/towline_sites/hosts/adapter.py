"""The adapter for a list of plain hosts. It is their scheduler too: it books each allocation on a host with room."""

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from towline_core.errors import InputError
from towline_core.site import Shape, SiteSpec
from towline_core.wording import listed
from towline_sites.adapter import FullError, Job, Launch, SiteError
from towline_sites.gateway import Gateway
from towline_sites.hosts.fleet import Fleet
from towline_sites.hosts.host import Host, grace
from towline_sites.hosts.placements import Placement, Placements
from towline_sites.hosts.room import Room, too_large

_MEANINGLESS = ("queue", "account", "qos", "constraint", "reservation", "directives", "options")
# For so long, a run of submissions trusts the last look at the hosts.
_FRESH_SECONDS = 5.0


class HostsAdapter:
    def __init__(self, spec: SiteSpec, folder: Path, *, timeout: float = 60.0, patience: float = 15.0) -> None:
        self._spec = spec
        self._host = cache(lambda name: Host(name, spec, timeout))
        self._fleet = Fleet(patience)
        self._placements = Placements(folder)
        self._turns = [self._host(name) for name in spec.hosts]  # so that a faulty host cannot draw every allocation
        self._rooms: dict[Host, Room] = {}
        self._fresh_until = 0.0

    def check(self) -> None:
        if self._spec.options:
            raise InputError('kind = "ssh" has no options', fix="Remove them.")
        rooms = self._look()
        for number, shape in enumerate(self._spec.shapes, 1):
            if error := _unsuited(shape) or self._too_large(shape, rooms):
                cause = f"shape {number} of site {self._spec.name} ({shape.describe()}) cannot run: {error.cause}"
                raise InputError(cause, fix=error.fix)

    def submit(self, launch: Launch) -> str:
        host = self._place(launch) if time.monotonic() < self._fresh_until else None
        if not host:
            self._look()
            host = self._place(launch)
        if not host:
            raise self._no_room(launch.shape)
        self._turns.append(self._turns.pop(self._turns.index(host)))
        return _job_id(host.name, launch.tag)

    def poll(self) -> dict[str, Job]:
        placements = self._placements.all()
        # A host that has been taken out of the site file may still hold allocations.
        rooms = self._look(placement.host for placement in placements.values())
        jobs: dict[str, Job] = {}
        for host, room in rooms.items():
            for tag, booking in room.bookings.items():
                # Two names may be one machine, and an allocation keeps the id that it was given.
                name = placements[tag].host if tag in placements else host.name
                jobs.setdefault(tag, Job(_job_id(name, tag), "ending" if booking.ending else "running"))
        for tag, placement in placements.items():
            if tag not in jobs and time.time() < placement.over_by:
                if failure := self._fleet.failure(self._host(placement.host)):
                    jobs[tag] = Job(_job_id(placement.host, tag), "unknown", failure.cause)
                else:
                    self._placements.put(tag, Placement(placement.host, time.time()))
        return jobs

    def cancel(self, job_ids: Iterable[str]) -> None:
        known = {*self._spec.hosts, *(placement.host for placement in self._placements.all().values())}
        named = (job_id.partition("@")[::2] for job_id in job_ids)
        hosts = {tag: self._host(name) for tag, name in named if name in known}
        # The broker asks again for those that stay listed, so it need not wait for a host that is down.
        if reachable := {host for host in hosts.values() if not self._fleet.failure(host)}:
            self._fleet.look(reachable, cancel=list(hosts))
        if failure := next(filter(None, map(self._fleet.failure, hosts.values())), None):
            raise failure

    def output(self, tag: str) -> str:
        host = self._reachable_host_of(tag)
        return host.logs.tail(tag) if host else ""

    def forget(self, tag: str) -> None:
        if host := self._reachable_host_of(tag):
            host.logs.delete(tag)
        with suppress(SiteError):
            self._placements.remove(tag)

    def route(self) -> None:
        return None

    def gateways(self) -> list[Gateway]:
        return [Gateway(self._host(name).shell, lambda: ["127.0.0.1"]) for name in self._spec.hosts]

    def _look(self, also: Iterable[str] = ()) -> dict[Host, Room]:
        self._rooms = {}
        self._rooms = self._fleet.look([self._host(name) for name in dict.fromkeys([*self._spec.hosts, *also])])
        self._fresh_until = time.monotonic() + _FRESH_SECONDS
        return self._rooms

    def _place(self, launch: Launch) -> Host | None:
        for host in self._turns:
            while host in self._rooms and self._rooms[host].takes(launch.shape):
                if self._start(host, launch):
                    return host
        return None

    def _start(self, host: Host, launch: Launch) -> bool:
        # Beforehand, since the answer may never come.
        over_by = time.time() + launch.shape.walltime + grace(launch.shape)
        self._placements.put(launch.tag, Placement(host.name, over_by))
        try:
            started, self._rooms[host] = host.start(launch, self._rooms.pop(host))
        except SiteError as error:
            self._fleet.set_aside(host, error)
            if error.uncertain:
                raise
            started = False
        if not started:
            self._placements.remove(launch.tag)
        return started

    def _too_large(self, shape: Shape, rooms: dict[Host, Room]) -> InputError | None:
        """A host that is down may be the large one."""
        answered = [rooms[host] for host in self._turns if host in rooms]
        return too_large(shape, answered) if len(answered) == len(self._turns) else None

    def _no_room(self, shape: Shape) -> SiteError:
        if error := self._too_large(shape, self._rooms):
            return SiteError(error.cause, fix=error.fix)
        failures = [failure for host in self._turns if (failure := self._fleet.failure(host))]
        if len(failures) == len(self._turns):
            return failures[0]
        down = f" ({listed([failure.cause for failure in failures], most=2)})" if failures else ""
        return FullError(f"no host has room for another allocation of {shape.describe()}{down}")

    def _reachable_host_of(self, tag: str) -> Host | None:
        with suppress(SiteError, KeyError):
            host = self._host(self._placements.all()[tag].host)
            return None if self._fleet.failure(host) else host
        return None


def _job_id(host: str, tag: str) -> str:
    return f"{tag}@{host}"


def _unsuited(shape: Shape) -> InputError | None:
    if shape.nodes > 1:
        cause = "Towline asks plain hosts only for allocations of one node"
        return InputError(cause, fix="Remove nodes. Up to max_allocations of them run at once.")
    key = next((key for key in _MEANINGLESS if getattr(shape, key)), None)
    return InputError(f"plain hosts have no {key}", fix="Remove it.") if key else None
