"""Ask all hosts at once, without waiting for those that are known to be down."""

import threading
import time
from collections.abc import Collection, Iterable
from concurrent.futures import Future, as_completed, wait
from dataclasses import dataclass

from towline_sites.adapter import LoginError, OutageError, SiteError
from towline_sites.hosts.host import Host
from towline_sites.hosts.room import Room

_LONGEST_PAUSE = 60.0


@dataclass
class _Outage:
    error: SiteError
    probe: Future[Room] | None  # a look in the background, to learn whether the host is back
    retry_at: float


class Fleet:
    def __init__(self, patience: float) -> None:
        """A host that takes more than `patience` seconds, while another has answered, counts as down."""
        self._patience = patience
        self._outages: dict[Host, _Outage] = {}
        self._pauses: dict[Host, float] = {}

    def failure(self, host: Host) -> SiteError | None:
        return self._outages[host].error if host in self._outages else None

    def look(self, hosts: Collection[Host], cancel: Collection[str] = ()) -> dict[Host, Room]:
        """The rooms of the hosts that answer. If none does, raises the failure that most needs a person."""
        self._review_outages()
        if all(host in self._outages for host in hosts):
            _wait_for_a_success([self._probe(host) for host in hosts])
            self._review_outages()
        looks = {host: _look_in_background(host, cancel) for host in hosts if host not in self._outages}
        wait(looks.values(), self._patience)
        _wait_for_a_success(looks.values())
        rooms = {host: room for host, look in looks.items() if (room := self._outcome(host, look))}
        if not rooms:
            raise max((self._outages[host].error for host in hosts), key=lambda error: isinstance(error, LoginError))
        return rooms

    def set_aside(self, host: Host, error: SiteError, probe: Future[Room] | None = None) -> None:
        self._pauses[host] = min(2 * self._pauses.get(host, 0.5), _LONGEST_PAUSE)
        self._outages[host] = _Outage(error, probe, time.monotonic() + self._pauses[host])

    def _outcome(self, host: Host, look: Future[Room]) -> Room | None:
        if not look.done():
            self.set_aside(host, OutageError(f"{host.name} does not answer", fix="Check that host."), look)
            return None
        try:
            room = look.result()
        except SiteError as error:
            self.set_aside(host, error)
            return None
        self._pauses.pop(host, None)
        return room

    def _review_outages(self) -> None:
        """A probe's own answer may be old by now, so it only makes the host worth asking again."""
        for host, outage in list(self._outages.items()):
            if outage.probe and outage.probe.done():
                try:
                    outage.probe.result()
                except SiteError as error:
                    self.set_aside(host, error)
                else:
                    del self._outages[host]
            elif time.monotonic() >= outage.retry_at:
                self._probe(host)

    def _probe(self, host: Host) -> Future[Room]:
        outage = self._outages[host]
        outage.probe = outage.probe or _look_in_background(host, ())
        return outage.probe


def _look_in_background(host: Host, cancel: Collection[str]) -> Future[Room]:
    """Not in an executor, whose threads would keep the broker from exiting while a host hangs."""
    future: Future[Room] = Future()

    def look() -> None:
        try:
            future.set_result(host.look(cancel))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=look, daemon=True).start()
    return future


def _wait_for_a_success(looks: Iterable[Future[Room]]) -> None:
    """Or until all have failed."""
    for look in as_completed(looks):
        if not look.exception():
            return
