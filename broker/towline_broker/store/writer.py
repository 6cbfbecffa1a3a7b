"""One thread does all of the store's work. Jobs that wait together share a commit, and so one flush to disk."""

import asyncio
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from towline_core.errors import TowlineError

P = ParamSpec("P")
T = TypeVar("T")

# A batch takes no further job after this long, so that its first one is answered soon.
_BATCH_SECONDS = 0.02

log = logging.getLogger(__name__)


class StoreError(TowlineError):
    """The database failed, and the job was undone. It may work later."""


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
        self._db = connection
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

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()
        self._db.close()

    def _serve(self) -> None:
        while first := self._jobs.get():
            taken = [first]
            try:
                with self._db.begin():
                    answers = self._run_batch(taken)
            except Exception as error:
                log.exception("the store could not commit")
                self.on_rollback()
                answers = [partial(future.set_exception, _public(error)) for _, future in taken if not future.done()]
            for answer in answers:
                try:
                    answer()
                except Exception:
                    log.exception("a step after a commit failed")

    def _run_batch(self, taken: list[_Job]) -> list[Callable[[], object]]:
        deadline = time.monotonic() + _BATCH_SECONDS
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


def _public(error: Exception) -> StoreError:
    cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
    return StoreError(f"the broker cannot write to its store: {cause}", fix="Check the free space on its disk.")
