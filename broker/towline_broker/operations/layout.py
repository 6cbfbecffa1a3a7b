"""What is in a broker's folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from towline_broker.store.locations import move_notice
from towline_broker.store.room import reserve_of

DATABASE = "towline.db"
STAGE = "restoring"
INTERRUPTED = "restore-unfinished"
REPLACED = "replaced-"


def store_files(database: Path) -> list[Path]:
    """A database and its log belong together."""
    logs = (database.with_name(f"{database.name}-{suffix}") for suffix in ("wal", "shm", "journal"))
    return [path for path in (database, *logs, reserve_of(database), move_notice(database)) if path.exists()]


def other_files(folder: Path, database: Path) -> Iterator[Path]:
    """All that is neither the store nor a blob, nor left by a restore."""
    stores = (DATABASE, database.name)
    for top in folder.iterdir() if folder.exists() else ():
        if not top.name.startswith(("blobs", STAGE, INTERRUPTED, REPLACED, f"{DATABASE}-", f"{database.name}-")):
            below = (Path(parent, name) for parent, _, names in os.walk(top) for name in names)
            yield from (path for path in (top, *below) if path.is_file() and not _is_part_of(path, stores))


def _is_part_of(path: Path, stores: tuple[str, ...]) -> bool:
    return any(path.name == name or path.name.startswith((f"{name}-", f"{name}.schema-")) for name in stores)
