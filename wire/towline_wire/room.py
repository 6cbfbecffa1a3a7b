"""Keeps content from others from filling a disk to its last byte, which would bring down all else that uses it."""

import errno
import os
import shutil
import sys

# About what a file or folder takes beyond its content.
ENTRY_BYTES = 4096

_RESERVE_BYTES = 256 << 20
_RESERVE_INODES = 10_000
_RESERVE_SHARE = 50  # a small disk keeps only a fiftieth
_BYTES_PER_LOOK = 8 << 20


class Room:
    def __init__(self) -> None:
        self._unseen = 0

    def take(self, path: str, size: int) -> None:
        """Call before writing so much at the path. Raises what a full disk would, while a little is still left."""
        self._unseen += size
        if self._unseen >= _BYTES_PER_LOOK:
            if not _has_room(path, size):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
            self._unseen = 0


def _has_room(path: str, size: int) -> bool:
    folder = os.path.abspath(path)
    while not os.path.isdir(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    # Some file systems, such as those over object stores, give their size or their inodes as 0.
    disk = shutil.disk_usage(folder)
    if disk.total and disk.free - size < min(_RESERVE_BYTES, disk.total // _RESERVE_SHARE):
        return False
    if sys.platform == "win32":
        return True
    counts = os.statvfs(folder)
    return counts.f_files <= 0 or counts.f_favail >= min(_RESERVE_INODES, counts.f_files // _RESERVE_SHARE)
