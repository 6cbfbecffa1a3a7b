"""This process's part in the team: it keeps in step, shows that it is alive, and takes or hands out duties."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from towline_broker.broker import wait_for
from towline_broker.chores import repeat
from towline_broker.monitoring.measures import Amount, counters
from towline_broker.settings import DEFAULT_LEASE
from towline_broker.sites.driver import SiteDrivers
from towline_broker.store.room import StoreError
from towline_broker.store.writer import Tx
from towline_broker.team import claims
from towline_broker.team.bulletin import Bulletin
from towline_broker.team.checks import Checks
from towline_broker.team.duties import HOUSEKEEPING, Duties
from towline_broker.team.members import BROKER, REMEMBERED_SECONDS, WORKER, Member, Members
from towline_core.site import SiteSpec

if TYPE_CHECKING:
    from towline_broker.team.queues import DutyQueue

_LOOK_SECONDS = 1.0
_READ_SECONDS = 0.5
# A worker waits this long before it takes a duty that no message has brought.
_UNBIDDEN_SECONDS = 5.0
_LEAVING_SECONDS = 2.0

log = logging.getLogger(__name__)


class Teammate:
    def __init__(self, drivers: SiteDrivers, role: str, members: Members, redis: str | None) -> None:
        self._drivers, self._broker, self._members = drivers, drivers.broker, members
        drivers.send_pilots_to(members)
        self._store, self._holder = drivers.broker.store, claims.new_holder(role)
        self._duties, self._checks = Duties(drivers, members, self._holder), Checks(drivers)
        self._bulletin = Bulletin(self._broker)
        self._bulletin.replayer.listeners |= {
            "agent": lambda detail: drivers.hear_of_agent(*detail),
            "check": lambda detail: self._checks.begin(*detail) if self._duties.holds(HOUSEKEEPING) else None,
            "checked": lambda detail: self._checks.hear_outcome(*detail),
        }
        self._queue = self._join_redis(redis) if redis else None

    async def as_broker(self, member: Member) -> list[Coroutine[None, None, None]]:
        """Gives its chores."""
        await self._enrol(member.name, asdict(member))
        self._bulletin.replayer.listeners["counted"] = self._count_for_worker
        self._drivers.checker = self._check
        for other in (each for each in self._members.serving if each.reach.pin != member.reach.pin):
            log.warning("the broker at %s has another certificate, so no pilot can use both", other.reach.public_url)
        return [repeat(self._renew, claims.RENEWAL_SECONDS), repeat(self._hand_out, 0)]

    async def as_worker(self) -> list[Coroutine[None, None, None]]:
        await self._enrol(f"{WORKER}{self._holder}", {})
        counters.pass_on = partial(self._broker.tell_soon, "counted")
        loop = asyncio.get_running_loop()
        if self._queue:
            self._queue.consume(lambda duty: asyncio.run_coroutine_threadsafe(self._duties.take(duty), loop).result())
        looking = repeat(self._take_unclaimed, _UNBIDDEN_SECONDS)
        return [repeat(self._renew, claims.RENEWAL_SECONDS), repeat(self._read, _READ_SECONDS), looking]

    async def leave(self) -> None:
        """So that others need not wait for its claims to lapse."""
        self._duties.stop()
        with contextlib.suppress(StoreError, TimeoutError):
            await asyncio.wait_for(self._store.run(claims.release, self._holder), _LEAVING_SECONDS)

    def _join_redis(self, url: str) -> "DutyQueue":
        # They come with an extra.
        from towline_broker.team.nudges import Nudges
        from towline_broker.team.queues import DutyQueue

        identity = self._broker.identity
        nudges = Nudges(url, identity, self._holder, lambda: self._store.submit(lambda tx: None).exception())
        self._bulletin.on_urgent = nudges.send
        nudges.start()
        return DutyQueue(url, identity)

    async def _enrol(self, name: str, details: dict[str, Any]) -> None:
        def job(tx: Tx) -> None:
            for prefix in (BROKER, WORKER):
                claims.forget_lapsed(tx, prefix, REMEMBERED_SECONDS)
            claims.seize(tx, name, self._holder, details)

        self._own, self._details = name, details
        await self._store.run(job)
        await self._renew()

    async def _renew(self) -> None:
        def job(tx: Tx) -> tuple[list[Any], float]:
            found = claims.renew(tx, self._holder)
            if all(claim.name != self._own for claim in found):  # it was away for so long that it was forgotten
                claims.seize(tx, self._own, self._holder, self._details)
            return found, tx.now

        found, now = await self._store.run(job)
        self._members.update(found, now)
        # Any broker may end any pilot's lease, so all go by the longest.
        self._broker.lease = max((each.lease for each in self._members.serving), default=DEFAULT_LEASE)
        await self._duties.match({claim.name for claim in found if claim.holder == self._holder} - {self._own})

    async def _check(self, spec: SiteSpec) -> str | None:
        await self._renew()  # a worker may have just started
        return await (self._checks.ask if self._members.has_workers else self._drivers.check_here)(spec)

    def _count_for_worker(self, amounts: list[Amount]) -> None:
        """Only one broker does, so that a sum over the brokers' metrics is right."""
        if [member.name for member in self._members.serving[:1]] == [self._own]:
            counters.add(amounts)

    async def _hand_out(self) -> None:
        changed = self._broker.sites_changed.next
        await (self._call_on_workers() if self._members.leave_duties_to_workers else self._take_unclaimed())
        await wait_for(changed, _LOOK_SECONDS)

    async def _call_on_workers(self) -> None:
        await self._duties.give_up()
        duties = await self._store.run(self._duties.unclaimed)
        if duties and not self._members.has_workers:
            await self._store.run(self._duties.note_unattended, duties)
        elif duties and self._queue:
            await asyncio.to_thread(self._queue.offer, duties)

    async def _take_unclaimed(self) -> None:
        for duty in await self._store.run(self._duties.unclaimed):
            await self._duties.take(duty)

    async def _read(self) -> None:
        await self._store.run(lambda tx: None)
