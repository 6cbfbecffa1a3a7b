"""The database as a file: its version, and copies of it. This module imports no server library."""

import glob
import os
import re
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

from towline_broker.store.blob_files import flush
from towline_broker.store.locations import move_notice
from towline_core.errors import TowlineError

_REVISIONS = sorted(path.name[:4] for path in (Path(__file__).parent / "migrations" / "versions").glob("[0-9]*.py"))
REVISION = _REVISIONS[-1]

_LOCAL_FILE_SYSTEMS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay"}


def connect(path: Path, *, exclusive: bool) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.execute(f"PRAGMA locking_mode = {'EXCLUSIVE' if exclusive else 'NORMAL'}")
    return connection


def connect_to_copy(path: Path) -> sqlite3.Connection:
    """It takes no lock and leaves no file, so the copy may be on any medium."""
    return sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True, isolation_level=None)


def revision_of(connection: sqlite3.Connection, path: Path) -> str | None:
    """None for an empty database. Refuses what this version cannot open."""
    tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    if not tables:
        return None
    if not {"alembic_version", "setting"} <= tables:
        raise TowlineError(f"{path} is a database, but not a Towline store", fix="Move it away.")
    (revision,) = connection.execute("SELECT max(version_num) FROM alembic_version").fetchone()
    return known_revision(revision, path)


def known_revision(revision: str, store: Path | str) -> str:
    if revision not in _REVISIONS:
        cause = f"{store} was written by a newer version of Towline: its schema is {revision}, and ours is {REVISION}"
        raise TowlineError(cause, fix="Upgrade Towline, or use another TOWLINE_HOME or --db.")
    return revision


def setting(connection: sqlite3.Connection, name: str) -> str | None:
    row = connection.execute("SELECT value FROM setting WHERE name = ?", [name]).fetchone()
    return str(row[0]) if row else None


def snapshots_of(database: Path) -> list[Path]:
    """The copies that a broker has made for other processes."""
    return list(database.parent.glob(f"{glob.escape(database.name)}-snapshot-*"))


def moved_to(database: Path) -> str | None:
    notice = move_notice(database)
    return notice.read_text().strip() if os.path.exists(notice) else None


def refuse_moved(database: Path) -> None:
    if url := moved_to(database):
        raise moved_error(database, url)


def moved_error(database: Path, url: str) -> TowlineError:
    if database.exists():
        fix = f"Repeat `towline move-store`. Or empty that database, and delete {move_notice(database)}."
        return TowlineError(f"the move of {database} to {url} was cut short", fix=fix)
    return TowlineError(f"the store {database} has moved to PostgreSQL", fix=f"Give --db {shlex.quote(url)}")


def copy_database(source: sqlite3.Connection, path: Path) -> None:
    """Whole or not at all, and private."""
    partial = path.with_name(f"{path.name}.partial")
    os.close(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
    try:
        with closing(connect(partial, exclusive=True)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            source.backup(copy)
        flush(partial)
        partial.replace(path)
        flush(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def is_on_local_disk(path: Path, mounts: Path = Path("/proc/mounts")) -> bool:
    """False wherever we cannot tell."""
    try:
        table = [line.split() for line in mounts.read_text(errors="replace").splitlines()]
    except OSError:
        return False
    kinds = {Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), row[1])): row[2] for row in table}
    real = path.resolve()
    return next((kinds[folder] for folder in (real, *real.parents) if folder in kinds), "") in _LOCAL_FILE_SYSTEMS
