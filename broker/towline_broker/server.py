"""Run a broker: open the store, listen, and keep house until told to stop. The caller holds the folder's lock."""

import asyncio
import gc
import math
import socket
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from towline_broker.accounts import owner_token
from towline_broker.broker import Broker
from towline_broker.capacity import widen_limits
from towline_broker.chores import chores, stop_when_idle
from towline_broker.clock import Clock
from towline_broker.listeners import Listeners
from towline_broker.pilots.membership import restore_sessions
from towline_broker.routes.app import create_app
from towline_broker.routes.idleness import IdleClock
from towline_broker.settings import Ready, Settings
from towline_broker.sites.driver import SiteDrivers
from towline_broker.stopping import run_until, stop_signal
from towline_broker.store.blob_location import open_blobs
from towline_broker.store.engine import open_store
from towline_broker.team.certificates import shared_certificate
from towline_broker.team.members import Member, Members
from towline_broker.team.teammate import Teammate


def serve(
    settings: Settings,
    *,
    owner: str,
    saved_token: str | None,
    zipapp: Callable[[], bytes],
    on_ready: Callable[[Ready], None],
) -> None:
    """Until TERM or INT. `owner` names the first admin, whose token from an earlier start is `saved_token`."""
    widen_limits()
    database, clock = settings.database or settings.folder / "towline.db", Clock()
    if settings.is_shared:
        store = open_store(database)  # whose server tells all brokers the time
        listeners = Listeners(settings, shared_certificate(store, settings.folder))
    else:
        listeners = Listeners(settings)
        store = open_store(database, clock)

    async def run() -> None:
        stopping, idle_clock = stop_signal(), IdleClock()
        blobs = open_blobs(store, settings.blobs, settings.folder)
        broker = Broker(store, blobs, settings.lease, asyncio.get_running_loop().call_soon_threadsafe)
        drivers = SiteDrivers(broker, listeners, settings.folder / "sites", cache(zipapp))
        teammate = Teammate(drivers, "broker", Members(), settings.redis) if settings.is_shared else None
        await store.run(restore_sessions, broker)
        token = await store.run(owner_token, owner, saved_token)
        # A personal broker has nobody to protect from its user.
        limits = replace(settings.limits, rate=math.inf) if settings.personal else settings.limits
        app = create_app(drivers, idle_clock, limits)
        # What start-up made lives for ever, and walking it would pause every full collection.
        gc.freeze()
        on_ready(Ready(listeners.local_url, listeners.public_url, listeners.pin, token))
        await listeners.start(app)
        ongoing = chores(broker, settings)
        if teammate:
            gate, retention = await listeners.for_relays(), min(settings.retention, sys.float_info.max)
            member = Member(
                socket.gethostname(), listeners.reach, gate, settings.lease, retention, bool(settings.redis)
            )
            ongoing += await teammate.as_broker(member)
        else:
            ongoing += [drivers.run(), clock.follow(broker)]
        if settings.personal:
            ongoing.append(stop_when_idle(broker, idle_clock, settings.idle_exit, stopping))
        await run_until(stopping, ongoing)
        drivers.close()
        broker.begin_closing()
        await asyncio.gather(listeners.stop(), *([teammate.leave()] if teammate else []))
        await asyncio.to_thread(store.close)

    asyncio.run(run())
