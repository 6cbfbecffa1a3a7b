"""What exactly one process does at a time: the driving of each site, and the housekeeping."""

import asyncio
import logging
import math
from collections.abc import Collection

from towline_broker.broker import Broker
from towline_broker.chores import housekeeping
from towline_broker.sites import allocations
from towline_broker.sites.driver import SiteDrivers
from towline_broker.store import tables
from towline_broker.store.writer import Tx
from towline_broker.team import claims, sites
from towline_broker.team.members import Members
from towline_sites.adapter import OutageError

HOUSEKEEPING = "housekeeping"

_NO_WORKER = OutageError("no worker is running", fix="Start one with `towline worker --db URL --redis URL`.")
_CLEAR_NO_WORKER = tables.sites.update().where(tables.sites.c.outage == str(_NO_WORKER)).values(outage=None)

log = logging.getLogger(__name__)


def all_duties(tx: Tx, broker: Broker) -> list[str]:
    return [HOUSEKEEPING, *(f"{claims.SITE}{site_id}" for site_id in broker.sites.all(tx))]


class Duties:
    def __init__(self, drivers: SiteDrivers, members: Members, holder: str) -> None:
        self._drivers, self._broker, self._members, self._holder = drivers, drivers.broker, members, holder
        self._running: dict[str, asyncio.Task[None]] = {}

    def holds(self, duty: str) -> bool:
        return duty in self._running

    def unclaimed(self, tx: Tx) -> list[str]:
        held = claims.held(tx)
        return [duty for duty in all_duties(tx, self._broker) if duty not in held]

    def note_unattended(self, tx: Tx, duties: list[str]) -> None:
        """So that `why` and `site show` say it."""
        for site in self._broker.sites.all(tx).values():
            if site.in_use and f"{claims.SITE}{site.id}" in duties:
                allocations.record_outage(tx, site.id, _NO_WORKER)

    async def take(self, duty: str) -> None:
        """Unless another process has it."""

        def claim(tx: Tx) -> dict[str, str] | None:
            tx.db.execute(_CLEAR_NO_WORKER)
            return claims.take(tx, duty, self._holder) if duty in all_duties(tx, self._broker) else None

        notes = await self._broker.store.run(claim)
        if notes is not None and duty not in self._running:
            log.info("taking on %s", duty)
            self._running[duty] = asyncio.create_task(self._carry_out(duty, notes))

    async def match(self, claimed: Collection[str]) -> None:
        """Do just these, which the store says are ours."""
        for duty in self._running.keys() - claimed:
            if not await self._broker.store.run(claims.is_held_by, duty, self._holder) and duty in self._running:
                log.warning("another process has taken over %s", duty)
                self._running[duty].cancel()
        for duty in claimed - self._running.keys():
            await self.take(duty)

    async def give_up(self) -> None:
        if duties := list(self._running):
            log.info("leaving %s to the workers", ", ".join(duties))
            await self._broker.store.run(claims.release, self._holder, duties)
            self.stop()

    def stop(self) -> None:
        for task in self._running.values():
            task.cancel()

    async def _carry_out(self, duty: str, notes: dict[str, str]) -> None:
        try:
            if duty == HOUSEKEEPING:
                await asyncio.gather(*housekeeping(self._broker, self._retention))
            else:
                await sites.drive(self._drivers, int(duty.removeprefix(claims.SITE)), self._holder, notes)
        except Exception:
            log.exception("%s failed, and will be started again", duty)
        finally:
            del self._running[duty]

    def _retention(self) -> float:
        return max((each.retention for each in self._members.serving), default=math.inf)
