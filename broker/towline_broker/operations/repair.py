"""Mend what can be mended without guessing. No broker may be serving."""

import sqlite3
from pathlib import Path

from towline_broker.operations.check import Report
from towline_broker.operations.invariants import COUNTED, TRUE_COUNTS
from towline_broker.operations.reading import Blob, flaw_of
from towline_broker.store.blob_files import BlobFiles
from towline_broker.store.byte_counts import RECOUNT
from towline_core.errors import TowlineError
from towline_core.wording import counted
from towline_wire.units import format_size

_IS_WANTED = "SELECT 1 FROM blob_use JOIN bundle ON id = bundle_id WHERE owner_id = ? AND digest = ?"


def repair(db: sqlite3.Connection, files: BlobFiles, report: Report) -> list[str]:
    """Within the transaction in which the report was made. Says what was done."""
    kinds = {problem.kind for problem in report.problems}
    if "database" in kinds:
        return []
    lost = [problem.blob for problem in report.problems if problem.blob]
    if len(lost) > 1 and not any(files.all()):
        cause = f"{files.folder} holds no blob at all, so nothing was changed"
        raise TowlineError(cause, fix="If it is on a disk of its own, mount that. Otherwise restore a backup.")
    done = []
    if "counts" in kinds and "tasks" not in kinds:  # else the counts are the only trace of the missing tasks
        _recount(db)
        done.append("counted the tasks again")
    if lost:
        db.executemany("DELETE FROM blob WHERE owner_id = ? AND digest = ?", [blob[:2] for blob in lost])
        done.append(f"gave up {counted(len(lost), 'damaged file')}")
    found = {path for path, size in report.orphans.items() if _adopt(db, files, path, size)}
    if found:
        done.append(f"took back {counted(len(found), 'file')} that a bundle lacked")
    if "stored" in kinds:
        rows = [(actual, user) for user, _, actual in db.execute(RECOUNT)]
        db.executemany("UPDATE user SET stored_bytes = ? WHERE name = ?", rows)
        done.append("counted the users' bytes again")
    db.execute("COMMIT")
    for blob in lost:
        _set_aside(files, blob)
    if orphans := {path: size for path, size in report.orphans.items() if path not in found and path.is_file()}:
        for path in orphans:
            path.unlink()
        done.append(f"deleted {counted(len(orphans), 'unused file')}, of {format_size(sum(orphans.values()))}")
    return done


def _recount(db: sqlite3.Connection) -> None:
    assignments = ", ".join(f"{name} = ?" for name in COUNTED)
    db.execute(f"UPDATE task_group SET {assignments}", [0] * len(COUNTED))
    rows = [(*counts, group) for group, *counts in db.execute(TRUE_COUNTS)]
    db.executemany(f"UPDATE task_group SET {assignments} WHERE id = ?", rows)


def _adopt(db: sqlite3.Connection, files: BlobFiles, path: Path, size: int) -> bool:
    """Such as one that was given up, and has since been copied back."""
    if not db.execute(_IS_WANTED, [path.parts[-3], path.name]).fetchone():
        return False
    blob = Blob(int(path.parts[-3]), path.name, size)
    if flaw_of(files, blob):
        return False
    db.execute("INSERT OR IGNORE INTO blob (owner_id, digest, size) VALUES (?, ?, ?)", blob)
    return True


def _set_aside(files: BlobFiles, blob: Blob) -> None:
    """Most of a damaged output may still be worth having."""
    path, aside = files.path(blob.owner_id, blob.digest), files.folder / "damaged"
    if path.exists():
        aside.mkdir(mode=0o700, exist_ok=True)
        path.replace(aside / f"{blob.owner_id}-{blob.digest}")
