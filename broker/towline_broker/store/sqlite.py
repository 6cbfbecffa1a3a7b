"""The store in a SQLite file, which one process has to itself."""

import logging
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import cast

import sqlalchemy as sa

from towline_broker.store import schema
from towline_broker.store.database import Database, cause_of
from towline_broker.store.files import REVISION, connect, copy_database, refuse_moved, revision_of
from towline_broker.store.room import MAKE_ROOM, Room, StoreError
from towline_core.errors import TowlineError

_PAGES_PER_STEP = 256
_FILE = "SELECT CAST(file AS BLOB) FROM pragma_database_list WHERE name = 'main'"
# SQLite reports a quota that is used up as an I/O error.
_MAY_LACK_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_FSYNC", "SQLITE_IOERR_SHMSIZE")

log = logging.getLogger(__name__)


class SqliteDatabase(Database):
    is_shared = False
    room: Room
    path: Path

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self.sqlite = cast(sqlite3.Connection, connection.connection.driver_connection)
        self.path = Path(os.fsdecode(self.sqlite.execute(_FILE).fetchone()[0]))
        self.room = Room(self.path)
        self._was_short = False

    def begin(self) -> sa.Connection:
        self.connection.begin()
        return self.connection

    def commit(self) -> None:
        self.connection.commit()

    def abandon(self, error: Exception) -> StoreError:
        with suppress(sqlite3.Error, sa.exc.DBAPIError):
            self.connection.rollback()
            self.sqlite.rollback()  # after a commit that failed, SQLAlchemy takes the transaction for ended
        cause = f"the broker cannot write to its store: {cause_of(error)}"
        if getattr(cause_of(error), "sqlite_errorname", "") in _MAY_LACK_ROOM:
            log.warning(cause)
            with suppress(OSError):
                self.room.spend()
            return StoreError(cause, fix=MAKE_ROOM)
        if "malformed" in cause:
            log.error(cause)
        else:
            log.error("the store could not commit", exc_info=error)
        return StoreError(cause, fix="Its log has the details, and `towline check` looks for damage.")

    def begin_job(self) -> None:
        self.sqlite.execute("SAVEPOINT job")

    def undo_job(self, error: Exception) -> Exception:
        self.sqlite.execute("ROLLBACK TO job")
        return error

    def fails_batch(self, error: Exception) -> bool:
        """A full disk, say, after which SQLite may have undone the whole batch."""
        return isinstance(error, (sa.exc.OperationalError, sqlite3.OperationalError))

    def now(self) -> float:
        return time.time()

    def close(self) -> None:
        self.connection.close()

    def tend(self) -> bool:
        was_short = self._was_short
        with suppress(OSError, sqlite3.Error):  # the batch will meet the same trouble, and report it
            if not self.room.tend():
                return False
            self._was_short = bool(self.room.shortage)
            if self._was_short:
                # Reuse the log's space, and give the pages that a purge has freed back to the disk.
                checkpoint = "PRAGMA wal_checkpoint(PASSIVE)"
                self.sqlite.executescript(f"{checkpoint}; PRAGMA incremental_vacuum({2 * _PAGES_PER_STEP})")
        return was_short and not self._was_short

    def copy(self, path: Path, between_steps: Callable[[], None]) -> None:
        """SQLite carries what this same connection writes meanwhile into the copy, which need not start again."""
        try:
            with closing(sqlite3.connect(path)) as copy:
                copy.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF; PRAGMA synchronous = 0")
                self.sqlite.backup(copy, pages=_PAGES_PER_STEP, progress=lambda *progress: between_steps())
        except (sqlite3.Error, StoreError) as error:
            raise StoreError(f"the broker cannot copy its store to {path}: {error}") from None


def open_database(path: Path, *, exclusive: bool) -> SqliteDatabase:
    """`exclusive` keeps WAL's index in our own memory, since sharing it is unsafe on NFS."""
    refuse_moved(path)
    with suppress(OSError):  # SQLite will say what is wrong
        path.touch(0o600, exist_ok=False)  # it holds secrets, and may lie outside the private home
    try:
        with ExitStack() as on_failure:
            sqlite = on_failure.enter_context(closing(connect(path, exclusive=exclusive)))
            database = SqliteDatabase(_prepare(sqlite, path))
            on_failure.pop_all()
            return database
    except (sqlite3.Error, sa.exc.DBAPIError) as error:
        fix = "Check the disk's free space and the file's permissions. `towline check` looks for damage."
        raise TowlineError(f"cannot open the store {path}: {cause_of(error)}", fix=fix) from None


def _prepare(sqlite: sqlite3.Connection, path: Path) -> sa.Connection:
    revision = revision_of(sqlite, path)  # before anything is written
    if revision is None:
        sqlite.execute("PRAGMA auto_vacuum = INCREMENTAL")
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "journal_size_limit = 16777216"):
        sqlite.execute(f"PRAGMA {pragma}")
    engine = sa.create_engine("sqlite://", creator=lambda: sqlite, poolclass=sa.NullPool)
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
    connection = engine.connect()
    try:
        if revision is None:
            with connection.begin():
                schema.create(connection)
        elif revision != REVISION:
            _migrate(connection, sqlite, path, revision)
    except BaseException:
        connection.close()
        raise
    return connection


def _migrate(connection: sa.Connection, sqlite: sqlite3.Connection, path: Path, revision: str) -> None:
    """All steps share one transaction, so the store is either upgraded or as it was."""
    copy = path.with_name(f"{path.name}.schema-{revision}")
    try:
        copy_database(sqlite, copy)
    except (OSError, sqlite3.Error) as error:
        cause = f"the store must be upgraded, but cannot be copied to {copy} first: {error}"
        raise TowlineError(cause, fix="Make room there. The store is as it was.") from None
    log.info("upgrading the store from schema %s to %s; its copy is %s", revision, REVISION, copy)
    try:
        with connection.begin():
            schema.upgrade(connection)
    except Exception as error:
        cause = f"cannot upgrade the store {path} from schema {revision} to {REVISION}: {cause_of(error)}"
        raise TowlineError(cause, fix="It is as it was, so the earlier version of Towline still opens it.") from None
