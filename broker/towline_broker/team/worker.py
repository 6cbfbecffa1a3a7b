"""Run a worker: a process that answers no request, and drives sites and keeps house for the brokers of a store."""

import asyncio
from collections.abc import Callable
from functools import cache
from pathlib import Path

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.settings import DEFAULT_LEASE
from towline_broker.sites.driver import SiteDrivers
from towline_broker.stopping import run_until, stop_signal
from towline_broker.store.blob_location import open_blobs
from towline_broker.store.engine import open_store
from towline_broker.store.tables import users
from towline_broker.team.members import Members
from towline_broker.team.teammate import Teammate

_ANY_USER = sa.select(users.c.id).limit(1)
_LOOK_SECONDS = 0.5


def work(database: str, redis: str, folder: Path, zipapp: Callable[[], bytes], say: Callable[[str], None]) -> None:
    """Until TERM or INT."""
    store = open_store(database)

    async def first_broker_has_started(stopping: asyncio.Event) -> bool:
        """It is the one to say where the blobs are."""
        if not await store.run(lambda tx: tx.db.scalar(_ANY_USER)):
            say("Waiting for the first broker of this store.")
        while not (stopping.is_set() or await store.run(lambda tx: tx.db.scalar(_ANY_USER))):
            await asyncio.sleep(_LOOK_SECONDS)
        return not stopping.is_set()

    async def run() -> None:
        stopping = stop_signal()
        if not await first_broker_has_started(stopping):
            return
        blobs = open_blobs(store, None, folder)
        broker = Broker(store, blobs, DEFAULT_LEASE, asyncio.get_running_loop().call_soon_threadsafe)
        members = Members()
        teammate = Teammate(SiteDrivers(broker, members, folder / "sites", cache(zipapp)), "worker", members, redis)
        chores = await teammate.as_worker()
        say("Working. Sites are driven from this machine, as this account.")
        await run_until(stopping, chores)
        await teammate.leave()
        await asyncio.to_thread(store.close)

    asyncio.run(run())
