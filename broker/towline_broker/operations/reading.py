"""Read a store as it was at one moment, whether or not a broker serves it."""

import hashlib
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from towline_broker.store.files import connect, is_on_local_disk, refuse_moved, revision_of
from towline_broker.store.shelf import Entry, Shelf, blob_name
from towline_core.errors import TowlineError

_BLOCK_BYTES = 1 << 20


class Blob(NamedTuple):
    owner_id: int
    digest: str
    size: int
    suffix: str | None = None

    @property
    def name(self) -> str:
        return blob_name(self.owner_id, self.digest, self.suffix)


def blob_named(name: str, size: int) -> Blob:
    owner_id, _, file = name.split("/")
    digest, dot, ending = file.partition(".")
    return Blob(int(owner_id), digest, size, dot + ending or None)


@dataclass(frozen=True)
class Snapshot:
    db: sqlite3.Connection
    revision: str
    taken: float = field(default_factory=time.time)


@contextmanager
def read_database(path: Path) -> Iterator[Snapshot]:
    """A broker keeps a store that is not on a local disk to itself, so that one must be stopped."""
    require_store(path)
    with closing(connect(path, exclusive=not is_on_local_disk(path.parent))) as db:
        db.execute("BEGIN")
        yield snapshot_of(db, path)


def require_store(path: Path) -> None:
    refuse_moved(path)
    if not path.is_file():
        fix = "Set TOWLINE_HOME to the broker's, on its machine. If the store is elsewhere, give its --db."
        raise TowlineError(f"there is no store at {path}", fix=fix)


def snapshot_of(db: sqlite3.Connection, path: Path) -> Snapshot:
    revision = revision_of(db, path)
    if revision is None:
        raise sqlite3.DatabaseError("it is empty")
    return Snapshot(db, revision)


def blobs_on_disk(db: sqlite3.Connection) -> Iterator[Blob]:
    for blob in map(Blob._make, db.execute("SELECT owner_id, digest, size, suffix FROM blob WHERE data IS NULL")):
        key = f"{blob.owner_id} {blob.digest} {blob.suffix or ''}"
        if not re.fullmatch(r"[0-9]+ [0-9a-f]{64} (\.[0-9a-f]+)?", key):  # it becomes a path
            raise sqlite3.DatabaseError(f"{blob.digest!r} cannot name a blob")
        yield blob


def uncited(db: sqlite3.Connection, shelf: Shelf) -> Iterator[Entry]:
    query = """SELECT 1 FROM blob WHERE owner_id = ? AND digest = ? AND suffix IS ?
        UNION ALL SELECT 1 FROM loose_blob WHERE name = ?"""
    for entry in shelf.blobs():
        blob = blob_named(entry.name, entry.size)
        if not db.execute(query, [blob.owner_id, blob.digest, blob.suffix, entry.name]).fetchone():
            yield entry


def digest_of(file: BinaryIO, copy: BinaryIO | None = None) -> str:
    hasher = hashlib.sha256()
    while block := file.read(_BLOCK_BYTES):
        hasher.update(block)
        if copy:
            copy.write(block)
    return hasher.hexdigest()


def flaw_of(shelf: Shelf, blob: Blob) -> str | None:
    """What is wrong with a blob's file, if anything."""
    try:
        with shelf.open(blob.name) as file:
            digest, size = digest_of(file), file.tell()
    except FileNotFoundError:
        return "is missing"
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    if size != blob.size:
        return f"has {size:,} bytes instead of {blob.size:,}"
    return None if digest == blob.digest else "has the wrong content"


def integrity_errors(db: sqlite3.Connection) -> list[str]:
    try:
        return [text for (text,) in db.execute("PRAGMA integrity_check(5)") if text != "ok"]
    except sqlite3.DatabaseError as error:
        return [str(error)]
