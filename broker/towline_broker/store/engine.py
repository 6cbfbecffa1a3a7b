"""Open the SQLite store, and bring its schema up to date."""

import re
import sqlite3
from pathlib import Path

import sqlalchemy as sa
from sqlmodel import SQLModel

import towline_broker.store.tables  # noqa: F401 - fills the metadata
from towline_core.errors import TowlineError

REVISION = "0001"

_LOCAL_FILE_SYSTEMS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay"}
_versions = sa.Table("alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True))


def open_database(path: Path, *, exclusive: bool) -> sa.Connection:
    """The one connection. `exclusive` keeps WAL's index in our own memory, since sharing it is unsafe on NFS."""

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        connection.execute(f"PRAGMA locking_mode = {'EXCLUSIVE' if exclusive else 'NORMAL'}")
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "journal_size_limit = 16777216"):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    engine = sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
    try:
        connection = engine.connect()
        with connection.begin():
            _prepare_schema(connection, path)
    except sa.exc.DBAPIError as error:
        fix = "Check the disk's free space and the file's permissions."
        raise TowlineError(f"cannot open the store {path}: {error.orig}", fix=fix) from None
    return connection


def is_on_local_disk(path: Path, mounts: Path = Path("/proc/mounts")) -> bool:
    """False wherever we cannot tell."""
    try:
        table = [line.split() for line in mounts.read_text(errors="replace").splitlines()]
    except OSError:
        return False
    kinds = {Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), row[1])): row[2] for row in table}
    real = path.resolve()
    return next((kinds[folder] for folder in (real, *real.parents) if folder in kinds), "") in _LOCAL_FILE_SYSTEMS


def upgrade(connection: sa.Connection) -> None:
    # Alembic takes up to half a second to import, and most starts have no use for it.
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "towline_broker.store:migrations")
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        cause = f"the store was written by a newer version of Towline ({error})"
        raise TowlineError(cause, fix="Upgrade Towline, or set TOWLINE_HOME to another folder.") from None


def _prepare_schema(connection: sa.Connection, path: Path) -> None:
    present = sa.inspect(connection).get_table_names()
    if not present:
        SQLModel.metadata.create_all(connection, checkfirst=False)
        _versions.create(connection)
        connection.execute(_versions.insert().values(version_num=REVISION))
    elif _versions.name not in present:
        raise TowlineError(f"{path} is a database, but not a Towline store", fix="Move it away.")
    elif connection.scalar(sa.select(_versions.c.version_num)) != REVISION:
        upgrade(connection)
