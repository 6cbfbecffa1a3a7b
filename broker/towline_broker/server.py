"""Run a broker: open the store, listen, and keep house until told to stop. The caller holds the folder's lock."""

import asyncio
import gc
import logging
import signal
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import cache

from towline_broker.accounts import owner_token
from towline_broker.broker import Broker, wait_for
from towline_broker.listeners import Listeners
from towline_broker.pilots.granting import wake_for_work
from towline_broker.pilots.leases import age_leases
from towline_broker.pilots.membership import restore_sessions
from towline_broker.routes.app import create_app
from towline_broker.routes.base import Activity
from towline_broker.settings import Ready, Settings
from towline_broker.sites.allocations import revoke_spool_tokens
from towline_broker.sites.driver import SiteDrivers
from towline_broker.sites.situation import open_allocations
from towline_broker.store.blobs import BlobStore
from towline_broker.store.engine import is_on_local_disk, open_database
from towline_broker.store.writer import Store, Tx
from towline_broker.tasks import retention, submission
from towline_broker.tasks.periodic import PeriodicJudge
from towline_broker.why.explain import can_progress

_TICK_SECONDS = 0.5
_PERIODIC_SECONDS = 2.0
_SWEEP_SECONDS = 3600.0

log = logging.getLogger(__name__)


def serve(
    settings: Settings,
    *,
    owner: str,
    saved_token: str | None,
    zipapp: Callable[[], bytes],
    on_ready: Callable[[Ready], None],
) -> None:
    """Until TERM or INT. `owner` names the first admin, whose token from an earlier start is `saved_token`."""
    listeners = Listeners(settings)
    database = settings.database or settings.folder / "towline.db"
    store = Store(open_database(database, exclusive=not is_on_local_disk(database.parent)))

    async def run() -> None:
        loop = asyncio.get_running_loop()
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stopping.set)
        broker = Broker(store, BlobStore(settings.folder / "blobs"), settings.lease, loop.call_soon_threadsafe)
        await store.run(restore_sessions, broker)
        token = await store.run(owner_token, owner, saved_token)
        drivers, activity = SiteDrivers(broker, listeners, settings.folder / "sites", cache(zipapp)), Activity()
        app = create_app(drivers, activity)
        # What start-up made lives for ever, and walking it would pause every full collection.
        gc.freeze()
        on_ready(Ready(listeners.local_url, listeners.public_url, listeners.pin, token))
        await listeners.start(app)
        chores = [asyncio.create_task(chore) for chore in (drivers.run(), *_chores(broker, settings))]
        if settings.personal:
            chores.append(asyncio.create_task(_stop_when_idle(broker, activity, settings.idle_exit, stopping)))
        await stopping.wait()
        for chore in chores:
            chore.cancel()
        broker.begin_closing()
        await listeners.stop()
        await asyncio.to_thread(store.close)

    asyncio.run(run())


def _chores(broker: Broker, settings: Settings) -> list[Coroutine[None, None, None]]:
    last_tick = time.monotonic()

    async def age() -> None:
        nonlocal last_tick
        # A long gap means that we were stopped or asleep, and pilots are not to blame for it.
        seconds, last_tick = min(time.monotonic() - last_tick, 2 * _TICK_SECONDS), time.monotonic()
        await broker.store.run(age_leases, broker, seconds)

    async def wake() -> None:
        appeared = broker.work_appeared.next
        await broker.store.run(wake_for_work, broker)
        await wait_for(appeared, 2 * _TICK_SECONDS)

    async def sweep() -> None:
        await broker.store.run(revoke_spool_tokens)
        for draft in await broker.store.run(submission.abandoned_drafts):
            await submission.discard(broker, draft)
        await retention.collect(broker, settings.retention)

    periodic = PeriodicJudge(broker).round
    return [
        _repeat(age, _TICK_SECONDS),
        _repeat(wake, 0),
        _repeat(periodic, _PERIODIC_SECONDS),
        _repeat(sweep, min(_SWEEP_SECONDS, settings.retention)),
    ]


async def _repeat(chore: Callable[[], Awaitable[None]], pause: float) -> None:
    while True:
        try:
            await chore()
        except Exception:
            log.exception("%s failed", chore.__qualname__)
            await asyncio.sleep(_TICK_SECONDS)
        await asyncio.sleep(pause)


async def _stop_when_idle(broker: Broker, activity: Activity, seconds: float, stopping: asyncio.Event) -> None:
    def has_work(tx: Tx) -> bool:
        return bool(broker.pool.sessions or open_allocations(tx)) or can_progress(tx, broker)

    async def check() -> None:
        if await broker.store.run(has_work):
            activity.last = time.monotonic()
        elif activity.idle_seconds() >= seconds:
            log.info("stopping: no client and no work that can progress")
            stopping.set()

    await _repeat(check, min(5.0, seconds / 4))
