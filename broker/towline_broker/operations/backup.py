"""Write a backup, or bring one up to date. Until its last step, the earlier backup in that folder stays whole."""

import contextlib
import os
import secrets
import shutil
import sqlite3
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from towline_broker.operations.copying import copy_file, flush_folders, make_folder
from towline_broker.operations.layout import DATABASE
from towline_broker.operations.manifest import (
    FORMAT,
    LOCK,
    MANIFEST,
    STATE,
    Manifest,
    in_use,
    read_manifest,
    write_manifest,
)
from towline_broker.operations.reading import (
    Blob,
    Snapshot,
    blob_named,
    blobs_on_disk,
    digest_of,
    integrity_errors,
    uncited,
)
from towline_broker.store.blob_files import BlobFiles
from towline_broker.store.files import connect, connect_to_copy, copy_database, setting
from towline_broker.store.folder_shelf import OwnShelf
from towline_broker.store.shelf import Shelf
from towline_core.errors import InputError

_IS_USED = "SELECT 1 FROM blob_use JOIN bundle ON id = bundle_id WHERE owner_id = ? AND digest = ?"


@dataclass(frozen=True)
class Written:
    manifest: Manifest
    copied_bytes: int


def write_backup(
    backup: Path, reading: contextlib.AbstractContextManager[tuple[Snapshot, Shelf]], others: Mapping[str, Path]
) -> Written:
    """`reading` is left as soon as the database is copied. `others` has files by their names in the backup."""
    state = backup / f"state-{secrets.token_hex(8)}"
    with contextlib.ExitStack() as to_the_end:
        with reading as (snapshot, shelf):
            identity, schema, created = setting(snapshot.db, "identity") or "", snapshot.revision, snapshot.taken
            to_the_end.enter_context(_claimed(backup, identity))
            make_folder(state)
            copy_database(snapshot.db, state / DATABASE)
        with contextlib.closing(connect_to_copy(state / DATABASE)) as db:
            if errors := integrity_errors(db):
                raise sqlite3.DatabaseError("; ".join(errors))
            count, size, lacking, copied = _copy_blobs(db, shelf, BlobFiles(backup / "blobs"))
        _cite_own_blobs(state / DATABASE)
        with (state / DATABASE).open("rb") as file:
            files = {DATABASE: digest_of(file), **dict(_copy_others(others, state))}
            copied += file.tell()
        flush_folders(backup)
        manifest = Manifest(
            FORMAT, version("towline"), schema, identity, created, state.name, files, count, size, lacking
        )
        write_manifest(backup, manifest)
    return Written(manifest, copied)


@contextlib.contextmanager
def _claimed(backup: Path, identity: str) -> Iterator[None]:
    """Whatever happens meanwhile, afterwards the folder holds only what its manifest cites."""
    is_new = not backup.exists()
    if not is_new and not (backup.is_dir() and _is_ours(backup)):
        raise InputError(f"{backup} exists, and is not a backup", fix="Name a new or empty folder.")
    make_folder(backup)
    with in_use(backup, writing=True):
        if (backup / MANIFEST).exists() and read_manifest(backup).broker != identity:
            fix = "Name another folder. If this broker should be that one, use `towline restore`."
            raise InputError(f"{backup} holds the backup of another broker", fix=fix)
        with contextlib.suppress(PermissionError):  # somebody else's folder, in which ours are still private
            backup.chmod(0o700)
        try:
            yield
        finally:
            _prune(backup)
            if not (backup / MANIFEST).exists():
                (backup / LOCK).unlink()
                if is_new:
                    backup.rmdir()


def _is_ours(backup: Path) -> bool:
    """It may also be empty, or hold what a first backup left when it was killed."""
    names = set(os.listdir(backup)) - {"lost+found"}
    states = set(filter(STATE.fullmatch, names))
    return names <= {LOCK} or (bool(states) and bool(names & {LOCK, MANIFEST}))


def _copy_blobs(db: sqlite3.Connection, source: Shelf, target: BlobFiles) -> tuple[int, int, list[str], int]:
    """Gives their number and size, those that are lacking, and the bytes that were copied."""
    count, size, lacking, copied = 0, 0, [], 0
    for blob in blobs_on_disk(db):
        path = target.path(blob.owner_id, blob.digest)
        if not (path.exists() and path.stat().st_size == blob.size):
            if not _copy_blob(source, blob, path):
                lacking.append(f"{blob.owner_id}/{blob.digest}")
                continue
            copied += blob.size
        count, size = count + 1, size + blob.size
    return count, size, lacking, copied


def _copy_blob(source: Shelf, blob: Blob, path: Path) -> bool:
    try:
        file = source.open(blob.name)
    except FileNotFoundError:
        return False
    with file:
        return copy_file(file, path, blob.digest) == blob.digest


def _cite_own_blobs(database: Path) -> None:
    """Wherever the store has them, a backup and the home that it is restored into have them under plain names."""
    with contextlib.closing(connect(database, exclusive=True)) as db:
        if setting(db, "blobs") is not None:
            db.execute("UPDATE blob SET suffix = NULL WHERE suffix IS NOT NULL")
            db.executescript("DELETE FROM loose_blob; DELETE FROM setting WHERE name = 'blobs'")


def _copy_others(others: Mapping[str, Path], state: Path) -> Iterator[tuple[str, str]]:
    for name, path in others.items():
        try:
            file = path.open("rb")
        except FileNotFoundError:
            continue  # an allocation's log, say, which has been deleted since
        with file:
            yield name, copy_file(file, state / name)


def _prune(backup: Path) -> None:
    current = read_manifest(backup).state if (backup / MANIFEST).exists() else None
    if current is None:
        shutil.rmtree(backup / "blobs", ignore_errors=True)
    else:
        # If the earlier backup is damaged, we cannot tell which blobs it needs.
        with contextlib.suppress(sqlite3.Error), contextlib.closing(connect_to_copy(backup / current / DATABASE)) as db:
            for partial in (backup / "blobs").glob("*/*/.*.partial"):
                partial.unlink()
            for entry in uncited(db, OwnShelf(backup / "blobs")):
                # The broker may have lost a file that a bundle still needs, and then this is the last copy.
                if not db.execute(_IS_USED, blob_named(entry.name, entry.size)[:2]).fetchone():
                    (backup / "blobs" / entry.name).unlink()
    for state in backup.iterdir():
        if STATE.fullmatch(state.name) and state.name != current:
            shutil.rmtree(state)
