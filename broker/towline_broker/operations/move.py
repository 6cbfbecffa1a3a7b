"""Move a SQLite store into PostgreSQL. At no moment can a broker start on both. None may be serving."""

import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from towline_broker.operations.check import Report, damage_in_database
from towline_broker.operations.layout import store_files
from towline_broker.operations.reading import snapshot_of
from towline_broker.store.blob_files import flush
from towline_broker.store.files import REVISION, connect, moved_error, moved_to, setting
from towline_broker.store.folder_shelf import FolderShelf
from towline_broker.store.locations import move_notice, public
from towline_broker.store.postgres.transfer import copy_in, holds_copy_of
from towline_broker.store.sqlite import open_database
from towline_core.errors import TowlineError


@dataclass(frozen=True)
class Moved:
    bundles: int
    tasks: int
    old_file: Path
    blobs: str


def move_store(database: Path, url: str, own_blobs: Path) -> Moved:
    """If it is cut short, it may be repeated."""
    begun = moved_to(database)
    if begun and (begun != public(url) or not database.exists()):
        raise moved_error(database, begun)
    with closing(connect(database, exclusive=True)) as db:
        is_current = snapshot_of(db, database).revision == REVISION
    if not is_current:
        open_database(database, exclusive=True).close()
    with closing(connect(database, exclusive=True)) as db:
        db.execute("BEGIN EXCLUSIVE")  # fails if the broker of another home serves it
        if problems := damage_in_database(db):
            raise TowlineError(f"the store is damaged: {problems[0].cause}", fix="`towline check` says what to do.")
        report = Report()
        report.count(db)
        recorded, identity = setting(db, "blobs"), setting(db, "identity")

        def before_commit() -> None:
            if recorded is None and identity:  # so that a broker with another home finds them too
                FolderShelf(own_blobs).mark_for(identity)
            _leave_notice(database, url)

        if not (begun and holds_copy_of(url, db)):
            copy_in(db, url, str(own_blobs), before_commit)
    return Moved(report.bundles, report.tasks, _put_aside(database), recorded or str(own_blobs))


def _leave_notice(database: Path, url: str) -> None:
    notice = move_notice(database)
    partial = notice.with_name(f"{notice.name}.partial")
    partial.write_text(f"{public(url)}\n")
    flush(partial)
    partial.replace(notice)
    flush(database.parent)


def _put_aside(database: Path) -> Path:
    """Its log went into it when it was closed."""
    aside = database.with_name(f"{database.name}-before-move-{time.strftime('%Y%m%d-%H%M%S')}")
    database.rename(aside)
    for path in set(store_files(database)) - {move_notice(database)}:
        path.unlink()
    flush(database.parent)
    return aside
