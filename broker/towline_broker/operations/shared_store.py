"""Read, mend and restore a store in PostgreSQL through a copy in SQLite, so that each is done in one way."""

import secrets
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from towline_broker.operations.reading import Snapshot, snapshot_of
from towline_broker.operations.repair import Changes
from towline_broker.store.files import connect, setting
from towline_broker.store.folder_shelf import FolderShelf
from towline_broker.store.locations import public
from towline_broker.store.postgres import transfer
from towline_broker.store.postgres.connecting import ERRORS, said
from towline_broker.store.postgres.database import PostgresDatabase
from towline_broker.store.shelf import Shelf
from towline_broker.store.shelves import shelf_of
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


def restore_shared(
    url: str, own_blobs: Path, staged: Path, blobs: Path, before_commit: Callable[[], None]
) -> str | None:
    """Put the database `staged` and its `blobs` where the store has its own. Gives the schema of what was replaced."""
    with closing(connect(staged, exclusive=True)) as db:
        identity = setting(db, "identity") or ""
        shelf = _outside_shelf(url, identity, own_blobs)
        if shelf:
            for entry in FolderShelf(blobs).blobs():
                with (blobs / entry.name).open("rb") as file:
                    shelf.put(entry.name, file)
            shutil.rmtree(blobs, ignore_errors=True)
        else:
            FolderShelf(blobs).mark_for(identity)  # it is about to become `own_blobs`
        aside = f"replaced_{time.strftime('%Y%m%d_%H%M%S')}_{secrets.token_hex(2)}"
        was_there = transfer.copy_in(db, url, shelf.location if shelf else str(own_blobs), before_commit, aside)
    return aside if was_there else None


def _outside_shelf(url: str, identity: str, own_blobs: Path) -> Shelf | None:
    """Where this store has had its blobs, unless that is in the folder that a restore replaces."""
    try:
        settings = transfer.settings_of(url)
    except TowlineError:
        return None
    recorded = settings.get("blobs")
    if not recorded or settings.get("identity") != identity:
        return None
    is_inside = Path(recorded).is_absolute() and Path(recorded).resolve().is_relative_to(own_blobs.parent.resolve())
    return None if is_inside else shelf_of(recorded, identity, own_blobs)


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
