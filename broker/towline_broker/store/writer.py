"""One thread does all of the store's work. Jobs that wait together share a commit, and so one flush to disk."""

import asyncio
import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from copy import copy
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from towline_broker.monitoring import measures
from towline_broker.store.database import Database, StoreDownError
from towline_broker.store.room import StoreError
from towline_core.errors import TowlineError

P = ParamSpec("P")
T = TypeVar("T")

# A batch takes no further job after this long, so that its first one is answered soon.
_BATCH_SECONDS = 0.02
# A job waits this long for a database that is down, which is enough for its restart.
_PATIENCE_SECONDS = 10.0
_RETRY_SECONDS = 0.2

log = logging.getLogger(__name__)


@dataclass
class Tx:
    """What a job works with. `after_commit` runs before anyone learns the job's result."""

    db: sa.Connection
    now: float
    after_commit: list[Callable[[], object]] = field(default_factory=list)

    def insert(self, table: sa.Table, **values: Any) -> int:
        """Add a row, and give its id."""
        key: Any = self.db.execute(_insert_into(table), values).inserted_primary_key
        return int(key[0])

    def update(self, table: sa.Table, row_id: int, /, **values: Any) -> None:
        self.db.execute(_update_by_id(table), {"row_id": row_id, **values})


# Building a statement costs several times as much as running it.
@cache
def _insert_into(table: sa.Table) -> sa.Insert:
    return table.insert()


@cache
def _update_by_id(table: sa.Table) -> sa.Update:
    return table.update().where(table.c.id == sa.bindparam("row_id"))


_Job = tuple[Callable[[Tx], Any], Future[Any], float]  # the last is when it was queued
_Step = Callable[[], object]


class Store:
    def __init__(self, database: Database, clock: Callable[[], float] | None = None) -> None:
        self.on_rollback: Callable[[], None] = lambda: None  # lets caches drop what they read meanwhile
        self.on_room: Callable[[], None] = lambda: None  # the disk was full, and is no longer
        # These two run within each batch's transaction, and an error in either fails the batch.
        self.before_batch: Callable[[Tx], None] | None = None
        self.after_batch: Callable[[Tx], None] | None = None
        self.is_shared, self.path, self.room = database.is_shared, database.path, database.room
        self._database = database
        self._clock = clock or database.now
        self._outage: StoreError | None = None
        self._retry_at = 0.0
        self._is_closing = False
        self._copies: deque[tuple[Path, Future[None]]] = deque()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="store", daemon=True)
        self._thread.start()

    @property
    def is_up(self) -> bool:
        """As of the latest batch."""
        return self._outage is None

    def submit(self, job: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Queue a job. It happens whole or not at all, and its result is given only once it is on disk."""
        future: Future[T] = Future()
        self._jobs.put((lambda tx: job(tx, *args, **kwargs), future, time.monotonic()))
        return future

    async def run(self, job: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(self.submit(job, *args, **kwargs))

    def copy_to(self, path: Path) -> Future[None]:
        """Copy a SQLite database as it is when the copying ends. Jobs go on meanwhile."""
        future: Future[None] = Future()
        self.submit(lambda tx: self._copies.append((path, future)))
        return future

    def close(self) -> None:
        self._is_closing = True
        self._jobs.put(None)
        self._thread.join()
        self._database.close()

    def _serve(self) -> None:
        while first := self._jobs.get():
            self._commit(first)
            while self._copies:
                self._copy(*self._copies.popleft())

    def _commit(self, first: _Job) -> None:
        if self._database.tend():
            self.on_room()
        taken, began = [first], time.monotonic()
        try:
            if db := self._begin(give_up_at=first[2] + _PATIENCE_SECONDS):
                steps = self._run_hook(self.before_batch, db) + self._run_batch(db, taken)
                steps += self._run_hook(self.after_batch, db)
                self._database.commit()
                measures.commits.add_since(began)
            else:
                steps = _failing(taken, self._outage)
        except Exception as error:
            failure = self._database.abandon(error)
            if isinstance(failure, StoreDownError):
                self._note_outage(failure)
            self.on_rollback()
            steps = _failing(taken, failure)
        for step in steps:
            try:
                step()
            except Exception:
                log.exception("a step after a commit failed")

    def _begin(self, give_up_at: float) -> sa.Connection | None:
        while True:
            if not self._outage or time.monotonic() >= self._retry_at:
                try:
                    db = self._database.begin()
                except StoreDownError as error:
                    self._note_outage(error)
                else:
                    if self._outage:
                        log.info("the store is back")
                        self._outage = None
                    return db
            if self._is_closing or time.monotonic() >= give_up_at:
                return None
            time.sleep(_RETRY_SECONDS)

    def _note_outage(self, error: StoreDownError) -> None:
        if not self._outage:
            log.warning(": ".join(filter(None, (error.cause, error.details))))
        self._outage, self._retry_at = error, time.monotonic() + _RETRY_SECONDS

    def _copy(self, path: Path, future: Future[None]) -> None:
        def serve_a_batch() -> None:
            if self._jobs.empty():
                return
            if job := self._jobs.get():
                self._commit(job)
            else:
                self._jobs.put(None)
                raise StoreError("it is stopping")

        if not future.set_running_or_notify_cancel():
            return
        try:
            self._database.copy(path, serve_a_batch)
        except StoreError as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    def _run_hook(self, hook: Callable[[Tx], None] | None, db: sa.Connection) -> list[_Step]:
        if hook is None:
            return []
        tx = Tx(db, self._clock())
        hook(tx)
        return tx.after_commit

    def _run_batch(self, db: sa.Connection, taken: list[_Job]) -> list[_Step]:
        # On a full disk a job that only reads must not fail with one that writes.
        deadline = 0.0 if self.room.shortage else time.monotonic() + _BATCH_SECONDS
        steps = self._run_job(db, taken[0])
        while time.monotonic() < deadline and not self._jobs.empty():
            job = self._jobs.get()
            if job is None:
                self._jobs.put(None)
                break
            taken.append(job)
            steps += self._run_job(db, job)
        return steps

    def _run_job(self, db: sa.Connection, job: _Job) -> list[_Step]:
        work, future, _ = job
        if not future.set_running_or_notify_cancel():
            return []
        tx = Tx(db, self._clock())
        self._database.begin_job()
        try:
            answer = partial(future.set_result, work(tx))
            return [*tx.after_commit, answer]
        except Exception as error:
            if self._database.fails_batch(error):
                raise
            told = self._database.undo_job(error)
            if not isinstance(error, TowlineError):
                self.on_rollback()
            return [partial(future.set_exception, told)]


def _failing(jobs: list[_Job], error: StoreError | None) -> list[_Step]:
    # A copy for each, since an error that is raised again and again gathers every traceback.
    return [partial(future.set_exception, copy(error)) for _, future, _ in jobs if not future.done()]


def slices(values: Iterable[T]) -> Iterator[list[T]]:
    """Lists that are short enough for an IN clause: older SQLite takes 999 parameters."""
    remaining = iter(values)
    while some := list(islice(remaining, 900)):
        yield some
