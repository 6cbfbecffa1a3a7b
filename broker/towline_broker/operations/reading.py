"""Read a store as it was at one moment, whether or not a broker serves it."""

import hashlib
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from towline_broker.store.blob_files import BlobFiles
from towline_broker.store.files import connect, is_on_local_disk, revision_of
from towline_core.errors import TowlineError

_BLOCK_BYTES = 1 << 20


class Blob(NamedTuple):
    owner_id: int
    digest: str
    size: int


@dataclass(frozen=True)
class Snapshot:
    db: sqlite3.Connection
    revision: str


@contextmanager
def read_database(path: Path) -> Iterator[Snapshot]:
    """A broker keeps a store that is not on a local disk to itself, so that one must be stopped."""
    require_store(path)
    with closing(connect(path, exclusive=not is_on_local_disk(path.parent))) as db:
        db.execute("BEGIN")
        yield snapshot_of(db, path)


def require_store(path: Path) -> None:
    if not path.is_file():
        fix = "Set TOWLINE_HOME to the broker's, on its machine. If the store is elsewhere, give --db sqlite:///PATH."
        raise TowlineError(f"there is no store at {path}", fix=fix)


def snapshot_of(db: sqlite3.Connection, path: Path) -> Snapshot:
    revision = revision_of(db, path)
    if revision is None:
        raise sqlite3.DatabaseError("it is empty")
    return Snapshot(db, revision)


def blobs_on_disk(db: sqlite3.Connection) -> Iterator[Blob]:
    for blob in map(Blob._make, db.execute("SELECT owner_id, digest, size FROM blob WHERE data IS NULL")):
        if not re.fullmatch("[0-9]+ [0-9a-f]{64}", f"{blob.owner_id} {blob.digest}"):  # it becomes a path
            raise sqlite3.DatabaseError(f"{blob.digest!r} cannot name a blob")
        yield blob


def uncited(db: sqlite3.Connection, files: BlobFiles) -> Iterator[Path]:
    query = "SELECT 1 FROM blob WHERE owner_id = ? AND digest = ?"
    return (path for path in files.all() if not db.execute(query, [path.parts[-3], path.name]).fetchone())


def digest_of(file: BinaryIO, copy: BinaryIO | None = None) -> str:
    hasher = hashlib.sha256()
    while block := file.read(_BLOCK_BYTES):
        hasher.update(block)
        if copy:
            copy.write(block)
    return hasher.hexdigest()


def flaw_of(files: BlobFiles, blob: Blob) -> str | None:
    """What is wrong with a blob's file, if anything."""
    try:
        with files.open(blob.owner_id, blob.digest) as file:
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
