"""Open the SQLite store, and bring its schema up to date."""

import logging
import sqlite3
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import sqlalchemy as sa
from sqlmodel import SQLModel

from towline_broker.store import recovery_tables, tables, usage_tables, workflow_tables  # noqa: F401 - they fill the metadata
from towline_broker.store.files import REVISION as REVISION
from towline_broker.store.files import connect, copy_database, revision_of
from towline_broker.store.files import is_on_local_disk as is_on_local_disk
from towline_core.errors import TowlineError

_versions = sa.Table("alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True))

log = logging.getLogger(__name__)


def open_database(path: Path, *, exclusive: bool) -> sa.Connection:
    """The one connection. `exclusive` keeps WAL's index in our own memory, since sharing it is unsafe on NFS."""
    with suppress(OSError):  # SQLite will say what is wrong
        path.touch(0o600, exist_ok=False)  # it holds secrets, and may lie outside the private home
    try:
        with ExitStack() as on_failure:
            sqlite = on_failure.enter_context(closing(connect(path, exclusive=exclusive)))
            connection = _prepare(sqlite, path)
            on_failure.pop_all()
            return connection
    except (sqlite3.Error, sa.exc.DBAPIError) as error:
        fix = "Check the disk's free space and the file's permissions. `towline check` looks for damage."
        raise TowlineError(f"cannot open the store {path}: {getattr(error, 'orig', error)}", fix=fix) from None


def upgrade(connection: sa.Connection) -> None:
    # Alembic takes up to half a second to import, and most starts have no use for it.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "towline_broker.store:migrations")
    logging.getLogger("alembic").setLevel(logging.WARNING)
    command.upgrade(config, "head")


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
            _create(connection)
        elif revision != REVISION:
            _migrate(connection, sqlite, path, revision)
    except BaseException:
        connection.close()
        raise
    return connection


def _create(connection: sa.Connection) -> None:
    with connection.begin():
        SQLModel.metadata.create_all(connection, checkfirst=False)
        _versions.create(connection)
        connection.execute(_versions.insert().values(version_num=REVISION))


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
            upgrade(connection)
    except Exception as error:
        cause = f"cannot upgrade the store {path} from schema {revision} to {REVISION}: {getattr(error, 'orig', error)}"
        raise TowlineError(cause, fix="It is as it was, so the earlier version of Towline still opens it.") from None
