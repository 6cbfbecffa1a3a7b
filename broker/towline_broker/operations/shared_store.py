"""Read and mend a store in PostgreSQL through a copy in SQLite, so that there is one way to check and to back up."""

import sqlite3
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from towline_broker.operations.reading import Snapshot, snapshot_of
from towline_broker.operations.repair import Changes
from towline_broker.store.files import connect
from towline_broker.store.locations import public
from towline_broker.store.postgres import transfer
from towline_broker.store.postgres.connecting import ERRORS, said
from towline_broker.store.postgres.database import PostgresDatabase
from towline_core.errors import TowlineError


@contextmanager
def read_shared(url: str) -> Iterator[Snapshot]:
    with tempfile.TemporaryDirectory(prefix="towline-") as folder:
        path, taken = Path(folder, "copy.db"), time.time()
        try:
            with transfer.reading(url) as server:
                transfer.copy_out(server, url, path)
        except sqlite3.OperationalError as error:
            fix = "Make room there, or set TMPDIR to a larger disk."
            raise TowlineError(f"cannot copy the store to {folder}: {error}", fix=fix) from None
        with closing(connect(path, exclusive=True)) as db:
            db.execute("BEGIN")
            yield replace(snapshot_of(db, path), taken=taken)


def require_stopped(url: str, purpose: str) -> None:
    try:
        is_served = transfer.is_served(url)
    except TowlineError:
        return  # nobody serves what is lost
    if is_served:
        fix = "Stop every broker and worker first. One that was killed counts for ten seconds more."
        raise TowlineError(f"cannot {purpose}: {public(url)} is being served", fix=fix)


@contextmanager
def mending(url: str) -> Iterator[tuple[Snapshot, Changes]]:
    """A broker that starts meanwhile takes the lock away, and then nothing is changed."""
    require_stopped(url, "repair the store")
    try:
        with closing(PostgresDatabase(url)) as database:
            database.lock(then="SET LOCAL idle_in_transaction_session_timeout = 0")
            with read_shared(url) as snapshot:
                yield snapshot, _ChangesToBoth(snapshot.db, database)
    except ERRORS as error:
        fix = "Keep every broker and worker stopped, and repeat the command."
        raise TowlineError(f"cannot repair the store {public(url)}: {said(error)}", fix=fix) from None


class _ChangesToBoth(Changes):
    def __init__(self, copy: sqlite3.Connection, database: PostgresDatabase) -> None:
        super().__init__(copy)
        self._database = database

    def make(self, statement: str, rows: Sequence[Sequence[Any]]) -> None:
        super().make(statement, rows)
        self._database.driver.cursor().executemany(statement.replace("?", "%s"), rows)

    def commit(self) -> None:
        self._database.commit()
