"""Verify a backup, and put it in a broker's folder. What was there is moved aside. No broker may be serving."""

import contextlib
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from pathlib import Path

from towline_broker.operations.check import Problem, Report, breaches, bundles_using
from towline_broker.operations.copying import copy_file, flush_folders, make_folder
from towline_broker.operations.layout import DATABASE, INTERRUPTED, REPLACED, STAGE, store_files
from towline_broker.operations.manifest import FILES, TOKEN, Manifest, in_use, read_manifest
from towline_broker.operations.reading import Snapshot, blobs_on_disk, digest_of, flaw_of, snapshot_of
from towline_broker.operations.rewind import Later, read_later, rewind
from towline_broker.store.blob_files import BlobFiles, flush
from towline_broker.store.files import REVISION, connect, connect_to_copy
from towline_broker.store.folder_shelf import OwnShelf
from towline_broker.store.locations import move_notice
from towline_core.errors import TowlineError


@dataclass(frozen=True)
class Restored:
    manifest: Manifest
    replaced: list[Path]  # where all that was there before has gone
    next_bundle: int
    knows_later: bool  # the replaced store could tell what has been revoked since
    replaced_schema: str | None  # where the tables that were in PostgreSQL have gone


def check_backup(backup: Path) -> Report:
    with in_use(backup, writing=False):
        manifest = read_manifest(backup)
        report = _verify(backup, manifest, excused=())
        if not report.problems and manifest.schema == REVISION:
            with contextlib.closing(connect_to_copy(backup / manifest.state / DATABASE)) as db:
                report.problems += breaches(db)
        return report


def restore_backup(
    backup: Path,
    folder: Path,
    database: Path,
    token: Path,
    replaced_store: contextlib.AbstractContextManager[Snapshot],
    send_away: Callable[[Path, Path, Callable[[], None]], str | None] | None = None,
) -> Restored:
    """`token` is the file with the admin's token. `send_away` puts the store in PostgreSQL instead of `database`."""
    folder, database = folder.resolve(), database.parent.resolve() / database.name
    stage = folder / STAGE
    with in_use(backup, writing=False):
        manifest = read_manifest(backup)
        if problems := _verify(backup, manifest, excused=set(manifest.lacking)).problems:
            fix = f"Nothing was changed. `towline check {backup}` lists all that is wrong with it."
            raise TowlineError(f"the backup is damaged: {problems[0].cause}", fix=fix)
        # Beside its final place, which may be on another disk.
        with _staging(stage), _staging(database.with_name(f"{database.name}-{STAGE}")) as beside:
            _copy(backup, manifest, stage, beside / DATABASE)
            later = read_later(replaced_store, manifest.broker)
            next_bundle = _prepare(beside / DATABASE, manifest, later)
            schema = None
            if send_away:
                schema = send_away(beside / DATABASE, stage / FILES / "blobs", lambda: _mark_unfinished(folder))
                (beside / DATABASE).unlink()
            flush_folders(stage)
            replaced = _swap(folder, database, token, beside / DATABASE)
    return Restored(manifest, replaced, next_bundle, later is not None, schema)


def _verify(backup: Path, manifest: Manifest, excused: Container[str]) -> Report:
    """`excused` has blobs that the broker had lost before the backup, for which a restore must not be refused."""
    state, fix = backup / manifest.state, "Use another backup, or repeat `towline backup`."
    report = Report()
    for name in {DATABASE, *manifest.files}:
        try:
            with (state / name).open("rb") as file:
                flaw = None if digest_of(file) == manifest.files.get(name) else "has the wrong content"
        except OSError as error:
            flaw = f"cannot be read ({error.strerror})"
        if flaw:
            report.problems.append(Problem("file", f"{state / name} {flaw}", [], fix))
    if report.problems:
        return report
    blobs = OwnShelf(backup / "blobs")
    fix = "Copy that file from another backup. Or delete it, and repeat `towline backup`."
    try:
        with contextlib.closing(connect_to_copy(state / DATABASE)) as db:
            snapshot_of(db, state / DATABASE)
            report.count(db)
            for blob in blobs_on_disk(db):
                if f"{blob.owner_id}/{blob.digest}" not in excused and (flaw := flaw_of(blobs, blob)):
                    cause = f"{blobs.location}/{blob.name} {flaw}"
                    report.problems.append(Problem("blob", cause, bundles_using(db, blob), fix, blob))
    except sqlite3.DatabaseError as error:
        report.problems.append(Problem("database", f"its database is damaged: {error}", [], "Use another backup."))
    return report


@contextlib.contextmanager
def _staging(path: Path) -> Iterator[Path]:
    shutil.rmtree(path, ignore_errors=True)
    make_folder(path)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _copy(backup: Path, manifest: Manifest, stage: Path, database: Path) -> None:
    def copy(source: Path, target: Path, digest: str) -> None:
        with source.open("rb") as file:
            if copy_file(file, target, digest) != digest:
                raise TowlineError(f"{source} changed while it was read", fix="Nothing was changed. Try again.")

    make_folder(stage / FILES)
    for name, digest in manifest.files.items():
        copy(backup / manifest.state / name, database if name == DATABASE else stage / name, digest)
    source, target, lacking = BlobFiles(backup / "blobs"), BlobFiles(stage / FILES / "blobs"), set(manifest.lacking)
    with contextlib.closing(connect_to_copy(database)) as db:
        for owner_id, digest, *_ in blobs_on_disk(db):
            if f"{owner_id}/{digest}" not in lacking:
                copy(source.path(owner_id, digest), target.path(owner_id, digest), digest)


def _prepare(database: Path, manifest: Manifest, later: Later | None) -> int:
    if manifest.schema != REVISION:
        from towline_broker.store.sqlite import open_database  # slow to import

        open_database(database, exclusive=True).close()
    try:
        with contextlib.closing(connect(database, exclusive=True)) as db:
            return rewind(db, later, manifest.created, time.time())
    except sqlite3.Error as error:
        raise TowlineError(f"cannot write {database}: {error}", fix="Nothing was changed. Make room there.") from None


def _swap(folder: Path, database: Path, token: Path, new_database: Path) -> list[Path]:
    """Only renames. If they are cut short, no broker starts until a restore has been completed."""
    stage, marker = folder / STAGE, folder / INTERRUPTED
    stay: tuple[Path, ...] = (stage, marker, folder / "lost+found", *new_database.parents)
    is_here = new_database.exists()
    stay += () if is_here else (move_notice(database),)
    _mark_unfinished(folder)
    in_folder = [path for path in folder.iterdir() if path not in stay and not path.name.startswith(REPLACED)]
    moved = _move_aside(in_folder, folder, REPLACED)
    moved += _move_aside(store_files(database) if is_here else [], database.parent, f"{database.name}-{REPLACED}")
    if (stage / TOKEN).exists():
        if moved and token.exists():
            shutil.copy(token, moved[0] / TOKEN)
        with (stage / TOKEN).open("rb") as file:
            copy_file(file, token)
    for path in list((stage / FILES).iterdir()):
        path.rename(folder / path.name)
    if is_here:
        new_database.rename(database)
    flush(database.parent)
    flush(folder)
    marker.unlink()
    return moved


def _mark_unfinished(folder: Path) -> None:
    (folder / INTERRUPTED).touch()
    flush(folder)


def _move_aside(paths: list[Path], parent: Path, prefix: str) -> list[Path]:
    if not paths:
        return []
    aside = Path(tempfile.mkdtemp(prefix=f"{prefix}{time.strftime('%Y%m%d-%H%M%S')}-", dir=parent))
    for path in paths:
        path.rename(aside / path.name)
    flush(aside)
    return [aside]
