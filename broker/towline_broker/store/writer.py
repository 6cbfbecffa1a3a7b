"""One thread does all of the store's work. Jobs that wait together share a commit, and so one flush to disk."""

import asyncio
import logging
import os
import queue
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import sqlalchemy as sa

from towline_broker.store.room import MAKE_ROOM, Room
from towline_broker.store.room import StoreError as StoreError
from towline_core.errors import TowlineError

P = ParamSpec("P")
T = TypeVar("T")

# A batch takes no further job after this long, so that its first one is answered soon.
_BATCH_SECONDS = 0.02
_PAGES_PER_STEP = 256
_FILE = "SELECT CAST(file AS BLOB) FROM pragma_database_list WHERE name = 'main'"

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


_Job = tuple[Callable[[Tx], Any], Future[Any]]


class Store:
    def __init__(self, connection: sa.Connection, clock: Callable[[], float] = time.time) -> None:
        self.on_rollback: Callable[[], None] = lambda: None  # lets caches drop what they read meanwhile
        self.on_room: Callable[[], None] = lambda: None  # the disk was full, and is no longer
        self._db = connection
        self._sqlite = cast(sqlite3.Connection, connection.connection.driver_connection)
        self.path = Path(os.fsdecode(self._sqlite.execute(_FILE).fetchone()[0]))
        self.room = Room(self.path)
        self._was_short = False
        self._copies: deque[tuple[Path, Future[None]]] = deque()
        self._clock = clock
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="store", daemon=True)
        self._thread.start()

    def submit(self, job: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Queue a job. It happens whole or not at all, and its result is given only once it is on disk."""
        future: Future[T] = Future()
        self._jobs.put((lambda tx: job(tx, *args, **kwargs), future))
        return future

    async def run(self, job: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(self.submit(job, *args, **kwargs))

    def copy_to(self, path: Path) -> Future[None]:
        """Copy the database as it is when the copying ends. Jobs go on meanwhile."""
        future: Future[None] = Future()
        self.submit(lambda tx: self._copies.append((path, future)))
        return future

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()
        self._db.close()

    def _serve(self) -> None:
        while first := self._jobs.get():
            self._commit(first)
            while self._copies:
                self._copy(*self._copies.popleft())

    def _commit(self, first: _Job) -> None:
        self._tend()
        taken = [first]
        try:
            with self._db.begin():
                answers = self._run_batch(taken)
        except Exception as error:
            self._note_failure(error)
            answers = [partial(future.set_exception, _public(error)) for _, future in taken if not future.done()]
        for answer in answers:
            try:
                answer()
            except Exception:
                log.exception("a step after a commit failed")

    def _tend(self) -> None:
        with suppress(OSError, sqlite3.Error):  # the batch will meet the same trouble, and report it
            if not self.room.tend():
                return
            if self._was_short and not self.room.shortage:
                self.on_room()
            self._was_short = bool(self.room.shortage)
            if self._was_short:
                # Reuse the log's space, and give the pages that a purge has freed back to the disk.
                checkpoint = "PRAGMA wal_checkpoint(PASSIVE)"
                self._sqlite.executescript(f"{checkpoint}; PRAGMA incremental_vacuum({2 * _PAGES_PER_STEP})")

    def _note_failure(self, error: Exception) -> None:
        if _may_lack_room(error):
            log.warning(_public(error).cause)
            with suppress(OSError):
                self.room.spend()
        elif "malformed" in str(error):
            log.error(_public(error).cause)
        else:
            log.error("the store could not commit", exc_info=error)
        self.on_rollback()

    def _copy(self, path: Path, future: Future[None]) -> None:
        def serve_a_batch(*progress: int) -> None:
            # SQLite carries what this same connection writes into the copy, so the copying need not start again.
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
            with closing(sqlite3.connect(path)) as copy:
                copy.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF; PRAGMA synchronous = 0")
                self._sqlite.backup(copy, pages=_PAGES_PER_STEP, progress=serve_a_batch)
        except (sqlite3.Error, StoreError) as error:
            future.set_exception(StoreError(f"the broker cannot copy its store to {path}: {error}"))
        else:
            future.set_result(None)

    def _run_batch(self, taken: list[_Job]) -> list[Callable[[], object]]:
        # On a full disk a job that only reads must not fail with one that writes.
        deadline = 0.0 if self.room.shortage else time.monotonic() + _BATCH_SECONDS
        answers = self._run_job(*taken[0])
        while time.monotonic() < deadline and not self._jobs.empty():
            job = self._jobs.get()
            if job is None:
                self._jobs.put(None)
                break
            taken.append(job)
            answers += self._run_job(*job)
        return answers

    def _run_job(self, job: Callable[[Tx], Any], future: Future[Any]) -> list[Callable[[], object]]:
        if not future.set_running_or_notify_cancel():
            return []
        tx = Tx(self._db, self._clock())
        self._db.exec_driver_sql("SAVEPOINT job")
        try:
            answers = [partial(future.set_result, job(tx))]
            return [*tx.after_commit, *answers]
        except sa.exc.OperationalError:
            raise  # a full disk, say, after which SQLite may have undone the whole batch
        except Exception as error:
            self._db.exec_driver_sql("ROLLBACK TO job")
            if not isinstance(error, TowlineError):
                self.on_rollback()
            return [partial(future.set_exception, error)]


def slices(values: Iterable[T]) -> Iterator[list[T]]:
    """Lists that are short enough for an IN clause: older SQLite takes 999 parameters."""
    remaining = iter(values)
    while some := list(islice(remaining, 900)):
        yield some


def _may_lack_room(error: Exception) -> bool:
    """SQLite reports a quota that is used up as an I/O error."""
    name = getattr(getattr(error, "orig", None), "sqlite_errorname", "")
    return name in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_FSYNC", "SQLITE_IOERR_SHMSIZE")


def _public(error: Exception) -> StoreError:
    cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
    fix = MAKE_ROOM if _may_lack_room(error) else "Its log has the details, and `towline check` looks for damage."
    return StoreError(f"the broker cannot write to its store: {cause}", fix=fix)
