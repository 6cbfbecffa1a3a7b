"""The broker's time of day. When the system's clock is set, it follows in one step, and moves every running timer."""

import asyncio
import contextlib
import logging
import sys
import time
from collections.abc import Callable
from functools import partial

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.duplicates.copies import IS_OPEN
from towline_broker.store.duplicate_tables import duplicates
from towline_broker.store.room import StoreError
from towline_broker.store.tables import IS_LENT, allocations, pilots, seats, sites, tasks
from towline_broker.store.writer import Tx
from towline_wire.units import format_duration

# A smaller difference is drift, which no timer minds.
_JUMP_SECONDS = 1.0
_LOOK_SECONDS = 0.5
# It cannot be set, and it counts a laptop's sleep, during which pilots' wall times do run down.
_time_since_boot = partial(time.clock_gettime, time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC)

log = logging.getLogger(__name__)


class Clock:
    """Call it for the time. It steps inside a job of the store, so no other job sees a jump before timers move."""

    def __init__(self, system: Callable[[], float] = time.time, steady: Callable[[], float] = _time_since_boot) -> None:
        self._system, self._steady = system, steady
        self._offset = system() - steady()

    def __call__(self) -> float:
        return self._steady() + self._offset

    async def follow(self, broker: Broker) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            with contextlib.suppress(StoreError):
                await broker.store.run(self.catch_up, broker)

    def catch_up(self, tx: Tx, broker: Broker) -> None:
        ahead = self._system() - self()
        if abs(ahead) > _JUMP_SECONDS:
            log.info("the clock was set %s by %s", "forward" if ahead > 0 else "back", format_duration(abs(ahead)))
            _move_stored_timers(tx, broker, ahead)
            _move_timers_in_memory(broker, ahead)
        self._offset += ahead


def _move_stored_timers(tx: Tx, broker: Broker, by: float) -> None:
    def move(table: sa.Table, condition: sa.ColumnElement[bool] | sa.TextClause, *names: str) -> None:
        tx.db.execute(table.update().where(condition).values({name: table.c[name] + by for name in names}))

    move(tasks, IS_LENT, "since", "first_started")
    move(seats, sa.true(), "stop_at")
    move(duplicates, IS_OPEN, "started")
    move(pilots, pilots.c.left.is_(None), "joined")
    move(allocations, allocations.c.ended.is_(None), "created", "unwanted")
    for site_id, setbacks in tx.db.execute(sa.select(sites.c.id, sites.c.setbacks)).all():
        for setback in setbacks.values():
            setback.update({name: setback[name] + by for name in ("struck_at", "retry_at") if setback[name]})
        tx.update(sites, site_id, setbacks=setbacks)
    broker.sites.forget()


def _move_timers_in_memory(broker: Broker, by: float) -> None:
    pool = broker.pool
    pool.set_aside = {node: (until + by, times, bundle) for node, (until, times, bundle) in pool.set_aside.items()}
    for session in pool.sessions.values():
        session.deadline += by
        session.offer.verdicts.clear()
        for record in session.records.values():
            record.shunned_until += by if record.shunned_until else 0.0
