"""What an output must leave alone, when it is the task that chose its name."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from collections.abc import Iterable
from functools import cached_property

from towline_wire.layout import name_beside


class Protected:
    """The bundle's submit files, executables and scripts."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = frozenset(paths)
        self._keys = frozenset(map(same_file_key, self._paths))

    def covers(self, path: str) -> bool:
        """Besides those: a read-only file, a link or a device."""
        try:
            status = os.lstat(path)
        except OSError:
            return same_file_key(path) in self._keys
        if stat.S_ISDIR(status.st_mode):
            return False
        is_plain = stat.S_ISREG(status.st_mode) and status.st_mode & stat.S_IWUSR
        return not is_plain or same_file_key(path) in self._keys or self._is_one_by_another_name(status)

    def _is_one_by_another_name(self, status: os.stat_result) -> bool:
        """Through a link, or on a disk that ignores case."""
        path = self._by_inode.get(status.st_ino) if status.st_ino else None
        with contextlib.suppress(OSError):
            # It may have been saved anew since, and its inode given to another file.
            return path is not None and os.path.samestat(os.stat(path), status)
        return False

    @cached_property
    def _by_inode(self) -> dict[int, str]:
        found = {}
        for path in self._paths:
            with contextlib.suppress(OSError):
                found[os.stat(path).st_ino] = path
        return found


def same_file_key(path: str) -> str:
    """Equal for paths that name one file."""
    return path.lower() if sys.platform == "win32" else path


def around_links(path: str, chosen: int, task: str) -> str:
    """The path, unless a link lies among the last `chosen` of its pieces: then one through a folder beside that."""
    if chosen <= 0:
        return path
    folder, name = os.path.split(path)
    path = os.path.join(around_links(folder, chosen - 1, task), name)
    while os.path.islink(path):
        path = name_beside(path, task)
    return path
