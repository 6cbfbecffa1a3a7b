"""What every job shares: the store, the caches over it, and the signals that tell the event loop of changes."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import sqlalchemy as sa

from towline_broker.energy.tariffs import Tariffs
from towline_broker.forecasts.registry import ForecastRegistry
from towline_broker.lifetimes.memory import Memory
from towline_broker.news import News
from towline_broker.scheduling.pool import Pool
from towline_broker.sites.registry import SiteRegistry
from towline_broker.store.blobs import BlobStore
from towline_broker.store.identity import lasting_id
from towline_broker.store.tables import settings
from towline_broker.store.writer import Store, Tx
from towline_broker.tasks.catalog import Catalog
from towline_broker.tasks.ledger import Ledger
from towline_broker.timetable.current import Timetable


class Signal:
    """Wakes everyone who waits on it. Take `next` before looking at the store, and no change is missed."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.next = asyncio.Event()

    def fire(self) -> None:
        self.next.set()
        self.next = asyncio.Event()


async def wait_for(event: asyncio.Event, seconds: float) -> bool:
    try:
        async with asyncio.timeout(seconds):
            return await event.wait()
    except TimeoutError:
        return False


class Broker:
    def __init__(
        self, store: Store, blobs: BlobStore, lease: float, call_on_loop: Callable[[Callable[[], None]], object]
    ) -> None:
        self.store = store
        self.room = store.room
        self.blobs = blobs
        self.lease = lease
        self.news = News()
        self.catalog = Catalog(self.news)
        self.sites = SiteRegistry(self.news)
        self.forecasts = ForecastRegistry(self.news)
        self.lifetimes = Memory()
        self.timetable = Timetable()
        self.pool = Pool(self.news)
        self.identity = store.submit(lasting_id, "identity").result()
        self.epoch = store.submit(lasting_id, "epoch").result()
        # Above every grant count that was given out after the backup that this store was restored from.
        self.grant_floor = store.submit(_grant_floor).result()
        self.closing = False
        self.rolled_back = False  # so the pool may lack a pilot whose removal was undone
        self.work_appeared = Signal("work_appeared")
        self.tasks_changed = Signal("tasks_changed")
        self.sites_changed = Signal("sites_changed")
        self.call_on_loop = call_on_loop
        store.on_rollback = self._drop_caches
        store.on_room = self._wake_all

    @contextmanager
    def ledger(self, tx: Tx) -> Iterator[Ledger]:
        ledger = Ledger(tx, self.catalog, self.tariffs(tx))
        yield ledger
        ledger.flush()
        self.wake(tx, ledger.pilots_to_wake)
        if ledger.changed_tasks:
            self.signal(tx, self.tasks_changed)
        if ledger.freed_work:
            self.signal(tx, self.work_appeared)

    def tariffs(self, tx: Tx) -> Tariffs:
        return Tariffs(tx, self.sites, self.forecasts)

    def signal(self, tx: Tx, *signals: Signal) -> None:
        for signal in signals:
            self.news.tell("signal", signal.name)
            tx.after_commit.append(partial(self.call_on_loop, signal.fire))

    def wake(self, tx: Tx, pilot_ids: Iterable[int]) -> None:
        for session in filter(None, map(self.pool.sessions.get, pilot_ids)):
            self.news.tell("wake", session.id)
            # If the broker at which it waits has died, others should soon get its work.
            session.parked_elsewhere = min(session.parked_elsewhere, self.pool.clock + 1)
            tx.after_commit.append(partial(self.call_on_loop, session.wakeup.set))

    def tell_soon(self, topic: str, detail: object) -> None:
        """From outside a job, without waiting for the next commit that happens anyway."""
        if self.news.has_readers:
            self.news.tell(topic, detail)
            self.store.submit(lambda tx: None)

    def begin_closing(self) -> None:
        """Answer the parked requests, which would otherwise hold up the server's end."""
        self.closing = True
        self.tasks_changed.fire()
        for session in list(self.pool.sessions.values()):
            session.wakeup.set()

    def _wake_all(self) -> None:
        for session in self.pool.sessions.values():
            self.call_on_loop(session.wakeup.set)

    def _drop_caches(self) -> None:
        self.rolled_back = True
        with self.news.muted():
            self.catalog.clear()
            self.sites.forget()
            self.forecasts.forget()


def _grant_floor(tx: Tx) -> int:
    return int(tx.db.scalar(sa.select(settings.c.value).where(settings.c.name == "floor")) or 0)
