"""How much of the node's scratch space a task's folders take."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class DiskUse(NamedTuple):
    total: int
    written: int  # the part that is not inputs


def disk_use(folders: Iterable[str], started: float) -> DiskUse:
    """In blocks, so that a sparse file counts for what it holds. `started` is Unix time."""
    total = written = 0
    linked = set()
    for status in (status for folder in folders for status in _walk(folder)):
        if status.st_nlink > 1:
            if status.st_ino in linked:
                continue
            linked.add(status.st_ino)
        total += status.st_blocks * 512
        written += status.st_blocks * 512 if status.st_ctime >= started else 0
    return DiskUse(total, written)


def _walk(top: str) -> Iterator[os.stat_result]:
    """It follows no link and enters no mount. The task may remove anything meanwhile."""
    unread = [top]
    while unread:
        folder = unread.pop()
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            device = os.stat(folder).st_dev
            for entry in entries:
                try:
                    status = entry.stat(follow_symlinks=False)
                except OSError:
                    continue
                if not stat.S_ISDIR(status.st_mode):
                    yield status
                elif status.st_dev == device:
                    unread.append(entry.path)
