"""Look for damage in a store and its blobs."""

import hashlib
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field

from towline_broker.operations.invariants import INVARIANTS
from towline_broker.operations.reading import (
    Blob,
    Snapshot,
    blobs_on_disk,
    flaw_of,
    integrity_errors,
    uncited,
)
from towline_broker.store.byte_counts import RECOUNT
from towline_broker.store.files import REVISION
from towline_broker.store.shelf import Shelf
from towline_core.errors import TowlineError

# A serving broker puts a file in place a moment before it records it.
_SETTLING_SECONDS = 600.0
_RESTORE = "Stop the broker, and use `towline restore BACKUP`."
_FIXES = {
    "counts": "`towline check --repair` counts them again.",
    "inputs": "Submit the same files again, which also mends this bundle, or cancel it.",
    "blob": "Copy that file back from a backup. Without one, `towline check --repair` gives it up: "
    "then submit an input again, or run the task that made an output again.",
}


@dataclass(frozen=True)
class Problem:
    kind: str  # database, blob, stored, an invariant's, or in a backup file
    cause: str
    bundles: list[int]
    fix: str
    blob: Blob | None = None


@dataclass
class Report:
    problems: list[Problem] = field(default_factory=list)
    bundles: int = 0
    tasks: int = 0
    blobs: int = 0
    orphans: dict[str, int] = field(default_factory=dict)  # files that nothing cites, and their sizes; no damage

    def count(self, db: sqlite3.Connection) -> None:
        published = "SELECT count(*), coalesce(sum(size), 0) FROM bundle WHERE published"
        self.bundles, self.tasks = db.execute(published).fetchone()
        (self.blobs,) = db.execute("SELECT count(*) FROM blob").fetchone()


def check_snapshot(snapshot: Snapshot, shelf: Shelf, *, is_served: bool) -> Report:
    db = snapshot.db
    if problems := _damaged_pages(db):
        return Report(problems)
    if snapshot.revision != REVISION:
        fix = "Start the broker once, which upgrades it. `towline backup` works on it as it is."
        raise TowlineError(f"the store has the older schema {snapshot.revision}", fix=fix)
    report = Report([*breaches(db), *_damaged_blobs(db, shelf)])
    report.count(db)
    for entry in uncited(db, shelf):
        if not is_served or entry.modified < snapshot.taken - _SETTLING_SECONDS:
            report.orphans[entry.name] = entry.size
    return report


def damage_in_database(db: sqlite3.Connection) -> list[Problem]:
    return _damaged_pages(db) or list(breaches(db))


def unreadable(error: sqlite3.DatabaseError) -> Report:
    if isinstance(error, sqlite3.OperationalError):  # a lock or a permission, say, which is no damage
        raise TowlineError(f"cannot read the store: {error}", fix="Run this as the broker's user, on its machine.")
    return Report([Problem("database", f"the database is damaged: {error}", [], _RESTORE)])


def bundles_using(db: sqlite3.Connection, blob: Blob) -> list[int]:
    query = "SELECT DISTINCT id FROM blob_use JOIN bundle ON id = bundle_id WHERE digest = ? AND owner_id = ?"
    return sorted(number for (number,) in db.execute(query, [blob.digest, blob.owner_id]))


def breaches(db: sqlite3.Connection) -> Iterator[Problem]:
    for kind, breach, query in INVARIANTS:
        if bundles := sorted({number for (number,) in db.execute(query)}):
            yield Problem(kind, breach, bundles, _FIXES.get(kind, f"Submit that work again. Or: {_RESTORE}"))
    for user, believed, actual in db.execute(RECOUNT):
        yield Problem(
            "stored", f"{user} is charged for {believed:,} bytes, but stores {actual:,}", [], _FIXES["counts"]
        )


def _damaged_pages(db: sqlite3.Connection) -> list[Problem]:
    errors = integrity_errors(db)
    return [Problem("database", f"the database is damaged: {'; '.join(errors)}", [], _RESTORE)] if errors else []


def _damaged_blobs(db: sqlite3.Connection, shelf: Shelf) -> Iterator[Problem]:
    for blob in blobs_on_disk(db):
        if flaw := flaw_of(shelf, blob):
            cause = f"{shelf.location}/{blob.name} {flaw}"
            yield Problem("blob", cause, bundles_using(db, blob), _FIXES["blob"], blob)
    for *key, data in db.execute("SELECT owner_id, digest, size, CAST(data AS BLOB) FROM blob WHERE data IS NOT NULL"):
        blob = Blob(*key)
        if (len(data), hashlib.sha256(data).hexdigest()) != (blob.size, blob.digest):
            cause = f"the small file {blob.digest}, which is kept in the database, has the wrong content"
            fix = f"`towline check --repair` gives it up, and it can then be submitted again. Or: {_RESTORE}"
            yield Problem("blob", cause, bundles_using(db, blob), fix, blob)
