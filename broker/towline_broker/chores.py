"""What a broker does from time to time, without being asked."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine

from towline_broker.accounts.callers import save_uses
from towline_broker.accounts.retirement import forget_ended_tokens
from towline_broker.broker import Broker, wait_for
from towline_broker.duplicates.starting import attend_to_duplicates
from towline_broker.energy import idle
from towline_broker.forecasts.following import LOOK_SECONDS, ForecastFollower
from towline_broker.lifetimes.learning import learn
from towline_broker.pilots.granting import wake_for_work
from towline_broker.pilots.leases import age_leases
from towline_broker.routes.idleness import IdleClock
from towline_broker.settings import Settings
from towline_broker.sites.allocations import revoke_spool_tokens
from towline_broker.sites.situation import open_allocations
from towline_broker.store.room import StoreError
from towline_broker.store.writer import Tx
from towline_broker.tasks import dependants, intake, probation, retention, submission
from towline_broker.tasks.periodic import PeriodicJudge
from towline_broker.why.explain import can_progress

_TICK_SECONDS = 0.5
_PERIODIC_SECONDS = 2.0
_USES_SECONDS = 60.0
_SWEEP_SECONDS = 3600.0

log = logging.getLogger(__name__)


def chores(broker: Broker, settings: Settings) -> list[Coroutine[None, None, None]]:
    """Brokers that share a store all do these, but for the housekeeping."""
    last_tick = time.monotonic()

    async def age() -> None:
        nonlocal last_tick
        # A long gap means that we were stopped or asleep, and pilots are not to blame for it.
        seconds, last_tick = min(time.monotonic() - last_tick, 2 * _TICK_SECONDS), time.monotonic()
        await broker.store.run(tick, broker, seconds)

    async def wake() -> None:
        appeared = broker.work_appeared.next
        await broker.store.run(wake_for_work, broker)
        await wait_for(appeared, 2 * _TICK_SECONDS)

    async def hold_failing() -> None:
        await probation.hold_the_rest(broker)

    async def queue_dependants() -> None:
        await dependants.attend(broker)

    async def duplicate() -> None:
        await broker.store.run(attend_to_duplicates, broker)

    async def learn_lifetimes() -> None:
        await broker.store.run(learn, broker)

    async def note_uses() -> None:
        await broker.store.run(save_uses)

    return [
        repeat(age, _TICK_SECONDS),
        repeat(wake, 0),
        repeat(queue_dependants, 0),
        repeat(hold_failing, _TICK_SECONDS),
        repeat(duplicate, 2 * _TICK_SECONDS),
        repeat(learn_lifetimes, 2 * _TICK_SECONDS),
        repeat(ForecastFollower(broker).round, LOOK_SECONDS),
        repeat(note_uses, _USES_SECONDS),
        *([] if settings.is_shared else housekeeping(broker, lambda: settings.retention)),
    ]


def housekeeping(broker: Broker, kept_for: Callable[[], float]) -> list[Coroutine[None, None, None]]:
    async def sweep() -> None:
        await broker.store.run(revoke_spool_tokens)
        while await broker.store.run(forget_ended_tokens):
            pass
        for draft in await broker.store.run(submission.abandoned_drafts):
            await submission.discard(broker, draft)
        await retention.collect(broker, kept_for())
        await asyncio.sleep(min(_SWEEP_SECONDS, kept_for()))

    async def settle_energy() -> None:
        await idle.settle(broker)

    return [
        repeat(PeriodicJudge(broker).round, _PERIODIC_SECONDS),
        repeat(sweep, 0),
        repeat(settle_energy, idle.SETTLING_SECONDS),
    ]


def tick(tx: Tx, broker: Broker, seconds: float) -> None:
    if broker.store.is_shared:  # the others move the same clock
        seconds = min(seconds, max(0.0, tx.now - broker.pool.aged_at))
    age_leases(tx, broker, seconds)
    intake.notice_absences(tx, broker)


async def repeat(chore: Callable[[], Awaitable[None]], pause: float) -> None:
    while True:
        try:
            await chore()
        except StoreError:  # the store has said what is wrong
            await asyncio.sleep(_TICK_SECONDS)
        except Exception:
            log.exception("%s failed", chore.__qualname__)
            await asyncio.sleep(_TICK_SECONDS)
        await asyncio.sleep(pause)


async def stop_when_idle(broker: Broker, idle_clock: IdleClock, seconds: float, stopping: asyncio.Event) -> None:
    def has_work(tx: Tx) -> bool:
        return bool(broker.pool.sessions or open_allocations(tx)) or can_progress(tx, broker)

    async def check() -> None:
        if await broker.store.run(has_work):
            idle_clock.last = time.monotonic()
        elif idle_clock.idle_seconds() >= seconds:
            log.info("stopping: no client and no work that can progress")
            stopping.set()

    await repeat(check, min(5.0, seconds / 4))
