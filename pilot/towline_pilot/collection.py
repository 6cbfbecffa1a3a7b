"""Pack a task's outputs for the broker, without needing room for a second copy of a large one."""

from __future__ import annotations

import os
from typing import NamedTuple

from towline_pilot.outbound import Outbound
from towline_pilot.payloads import PayloadWriter
from towline_wire.archive import FILE, RENAMED, Packer, is_executable

MOVED_BYTES = 32 << 20


class _Gap(NamedTuple):
    """Where a large file belongs in the archive."""

    path: str
    offset: int
    size: int


class Collection(Packer):
    """Nothing is written if no output is the broker's."""

    def __init__(self, folder: str, archive: PayloadWriter, outbound: Outbound | None) -> None:
        super().__init__(archive.write)
        self._folder = folder
        self._archive = archive
        self._outbound = outbound
        self._gaps: list[_Gap] = []
        self._is_empty = True
        self._diverts = True

    def add_folder(self, name: str) -> None:
        if not (self._outbound and self._outbound.take(None, name)):
            self._is_empty = False
            super().add_folder(name)

    def add_file(self, descriptor: int, path: str, name: str, status: os.stat_result) -> None:
        if self._diverts and self._outbound and self._outbound.take(path, name):
            return
        self._is_empty = False
        if status.st_size < MOVED_BYTES:
            super().add_file(descriptor, path, name, status)
            return
        self.begin_entry(FILE, name, is_executable(path, status.st_mode), status.st_size)
        self.flush()
        self._gaps.append(_Gap(os.path.realpath(path), self._archive.size, status.st_size))
        self._archive.leave_gap(descriptor, status.st_size)

    def add_unsent(self) -> None:
        """What could not go its own way goes through the broker, so that the task's work is not lost."""
        self._diverts = False
        for path, name in self._outbound.unsent if self._outbound else ():
            self.add(path, name)

    def close(self) -> None:
        """Uses up the large files, so all else must have been sent."""
        for names, why in self._outbound.renamed if self._outbound else ():
            self._is_empty = False
            self.add_entry(RENAMED, names, why.encode())
        if not self._is_empty:
            super().close()
        inside = os.path.realpath(self._folder) + "/" if self._gaps else ""
        while self._gaps:
            gap = self._gaps.pop()
            is_last_use = all(other.path != gap.path for other in self._gaps)
            is_ours = gap.path.startswith(inside) and os.stat(gap.path).st_nlink == 1
            self._archive.fill_gap(*gap, uses_up=is_last_use and is_ours and _make_writable(gap.path))


def _make_writable(path: str) -> bool:
    try:
        os.chmod(path, 0o600)
    except OSError:
        return False
    return True
