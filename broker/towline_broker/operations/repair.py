"""Mend what can be mended without guessing. No broker may be serving."""

import contextlib
import sqlite3
from collections.abc import Sequence
from typing import Any

from towline_broker.operations.check import Report
from towline_broker.operations.invariants import COUNTED, TRUE_COUNTS
from towline_broker.operations.reading import Blob, blob_named, flaw_of
from towline_broker.store.byte_counts import RECOUNT
from towline_broker.store.folder_shelf import FolderShelf
from towline_broker.store.shelf import Shelf
from towline_core.errors import TowlineError
from towline_core.wording import counted
from towline_wire.units import format_size

_IS_LACKED = """
    SELECT 1 FROM blob_use u JOIN bundle b ON b.id = u.bundle_id WHERE b.owner_id = ?1 AND u.digest = ?2
    AND NOT EXISTS (SELECT 1 FROM blob WHERE owner_id = ?1 AND digest = ?2)"""
_ADOPT = "INSERT INTO blob (owner_id, digest, size, suffix) VALUES (?, ?, ?, ?)"


class Changes:
    """Within the transaction in which the report was made."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def make(self, statement: str, rows: Sequence[Sequence[Any]]) -> None:
        self.db.executemany(statement, rows)

    def commit(self) -> None:
        self.db.execute("COMMIT")


def repair(changes: Changes, shelf: Shelf, report: Report) -> list[str]:
    """Says what was done."""
    kinds = {problem.kind for problem in report.problems}
    if "database" in kinds:
        return []
    lost = [problem.blob for problem in report.problems if problem.blob]
    if len(lost) > 1 and not any(shelf.blobs()):
        cause = f"{shelf.location} holds no blob at all, so nothing was changed"
        raise TowlineError(cause, fix="If it is on a disk of its own, mount that. Otherwise restore a backup.")
    done = []
    if "counts" in kinds and "tasks" not in kinds:  # else the counts are the only trace of the missing tasks
        _recount(changes)
        done.append("counted the tasks again")
    if lost:
        changes.make("DELETE FROM blob WHERE owner_id = ? AND digest = ?", [blob[:2] for blob in lost])
        done.append(f"gave up {counted(len(lost), 'damaged file')}")
    found = {name for name, size in report.orphans.items() if _adopt(changes, shelf, blob_named(name, size))}
    if found:
        done.append(f"took back {counted(len(found), 'file')} that a bundle lacked")
    if "stored" in kinds:
        rows = [(actual, user) for user, _, actual in changes.db.execute(RECOUNT)]
        changes.make('UPDATE "user" SET stored_bytes = ? WHERE name = ?', rows)
        done.append("counted the users' bytes again")
    changes.commit()
    for blob in lost:
        _set_aside(shelf, blob)
    if orphans := {name: size for name, size in report.orphans.items() if name not in found}:
        for name in orphans:
            shelf.delete(name)
        done.append(f"deleted {counted(len(orphans), 'unused file')}, of {format_size(sum(orphans.values()))}")
    return done


def _recount(changes: Changes) -> None:
    assignments = ", ".join(f"{name} = ?" for name in COUNTED)
    changes.make(f"UPDATE task_group SET {assignments}", [[0] * len(COUNTED)])
    rows = [(*counts, group) for group, *counts in changes.db.execute(TRUE_COUNTS)]
    changes.make(f"UPDATE task_group SET {assignments} WHERE id = ?", rows)


def _adopt(changes: Changes, shelf: Shelf, blob: Blob) -> bool:
    """Such as one that was given up, and has since been copied back."""
    if not changes.db.execute(_IS_LACKED, blob[:2]).fetchone() or flaw_of(shelf, blob):
        return False
    changes.make(_ADOPT, [blob])
    return True


def _set_aside(shelf: Shelf, blob: Blob) -> None:
    """Most of a damaged output may still be worth having."""
    aside = f"damaged/{blob.owner_id}-{blob.digest}"
    with contextlib.suppress(FileNotFoundError):
        if isinstance(shelf, FolderShelf):  # renaming needs no room, and works on a file that cannot be read
            (shelf.folder / "damaged").mkdir(mode=0o700, exist_ok=True)
            (shelf.folder / blob.name).replace(shelf.folder / aside)
        else:
            with shelf.open(blob.name) as file:
                shelf.put(aside, file)
            shelf.delete(blob.name)
