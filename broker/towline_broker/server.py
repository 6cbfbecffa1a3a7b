"""Run a broker: open the store, listen, and keep house until told to stop. The caller holds the folder's lock."""

import asyncio
import gc
import math
import signal
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from towline_broker.accounts import owner_token
from towline_broker.broker import Broker
from towline_broker.chores import chores, stop_when_idle
from towline_broker.clock import Clock
from towline_broker.listeners import Listeners
from towline_broker.pilots.membership import restore_sessions
from towline_broker.routes.app import create_app
from towline_broker.routes.base import Activity
from towline_broker.settings import Ready, Settings
from towline_broker.sites.driver import SiteDrivers
from towline_broker.store.blobs import BlobStore
from towline_broker.store.engine import is_on_local_disk, open_database
from towline_broker.store.writer import Store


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
    clock = Clock()
    store = Store(open_database(database, exclusive=not is_on_local_disk(database.parent)), clock)

    async def run() -> None:
        loop = asyncio.get_running_loop()
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stopping.set)
        broker = Broker(store, BlobStore(settings.folder / "blobs"), settings.lease, loop.call_soon_threadsafe)
        await store.run(restore_sessions, broker)
        token = await store.run(owner_token, owner, saved_token)
        drivers, activity = SiteDrivers(broker, listeners, settings.folder / "sites", cache(zipapp)), Activity()
        # A personal broker has nobody to protect from its user.
        limits = replace(settings.limits, rate=math.inf) if settings.personal else settings.limits
        app = create_app(drivers, activity, limits)
        # What start-up made lives for ever, and walking it would pause every full collection.
        gc.freeze()
        on_ready(Ready(listeners.local_url, listeners.public_url, listeners.pin, token))
        await listeners.start(app)
        running = [
            asyncio.create_task(chore) for chore in (drivers.run(), clock.follow(broker), *chores(broker, settings))
        ]
        if settings.personal:
            running.append(asyncio.create_task(stop_when_idle(broker, activity, settings.idle_exit, stopping)))
        await stopping.wait()
        for chore in running:
            chore.cancel()
        broker.begin_closing()
        await listeners.stop()
        await asyncio.to_thread(store.close)

    asyncio.run(run())
