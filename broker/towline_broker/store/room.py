"""The free space on the store's disk, and a reserve that is given up when there is none. Imports no server library."""

import contextlib
import errno
import logging
import os
import shutil
import time
from pathlib import Path

from towline_core.errors import TowlineError
from towline_wire.units import MB, format_size

MAKE_ROOM = "Free some space there, for example with `towline purge`. The broker then goes on by itself."

_HEADROOM_BYTES = 64 * MB
_RESERVE_BYTES = 16 * MB
_LOOK_SECONDS = 0.25
_REFILL_SECONDS = 2.0

log = logging.getLogger(__name__)


class StoreError(TowlineError):
    """The database failed, and the job was undone. It may work later."""


class BoundlessRoom:
    """Of a database on a server, whose disk we cannot see."""

    shortage: str | None = None  # why no new work is taken or started

    def admit_work(self) -> None:
        pass

    def admit_results(self) -> None:
        pass


class Room(BoundlessRoom):
    """As a disk fills, new work is refused first, and then results. What is left is for cancelling and purging."""

    def __init__(self, database: Path) -> None:
        self._folder = database.parent
        self._reserve = reserve_of(database)  # empty while it is spent
        self._look_at = self._refill_at = 0.0

    def admit_work(self) -> None:
        self._measure()
        if self.shortage:
            raise StoreError(f"no new work is taken, as {self.shortage}", fix=MAKE_ROOM)

    def admit_results(self) -> None:
        """A pilot keeps what is refused, and offers it again."""
        if self.shortage:
            disk = shutil.disk_usage(self._folder)
            if disk.free < _reserve_bytes(disk.total) // 4:
                raise StoreError(self.shortage, fix=MAKE_ROOM)

    def tend(self) -> bool:
        """Between commits. Says whether it has looked, which it does a few times a second."""
        if time.monotonic() < self._look_at:
            return False
        self._look_at = time.monotonic() + _LOOK_SECONDS
        self.spend_if_full()
        if self._is_spent() and time.monotonic() >= self._refill_at:
            self.keep_reserve()
        self._measure()
        return True

    def keep_reserve(self) -> None:
        self._refill_at = time.monotonic() + _REFILL_SECONDS
        with contextlib.suppress(OSError), open(os.open(self._reserve, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            disk = shutil.disk_usage(self._folder)
            size = _reserve_bytes(disk.total)
            if os.fstat(file.fileno()).st_size or disk.free < 2 * size:
                return
            try:
                # A quota does not show as free space, so only trying tells whether there is room to spare.
                _allocate(file.fileno(), 2 * size)
            except OSError:
                size = 0
            file.truncate(size)

    def spend_if_full(self) -> None:
        with contextlib.suppress(OSError):
            disk = shutil.disk_usage(self._folder)
            if disk.free < _reserve_bytes(disk.total) // 4:
                self.spend()

    def spend(self) -> None:
        self._refill_at = time.monotonic() + _REFILL_SECONDS
        with contextlib.suppress(OSError):
            os.truncate(self._reserve, 0)
        self._measure()

    def _is_spent(self) -> bool:
        try:
            return not self._reserve.stat().st_size and shutil.disk_usage(self._folder).total > 0
        except OSError:
            return False

    def _measure(self) -> None:
        before, self.shortage = self.shortage, None
        if not has_room(self._folder) or self._is_spent():
            self.shortage = f"the broker's disk is full, at {self._folder}"
        if self.shortage != before:
            free = format_size(shutil.disk_usage(self._folder).free)
            log.warning("%s (%s free)", self.shortage or "the broker's disk has room again", free)


def reserve_of(database: Path) -> Path:
    return database.with_name(f"{database.name}-reserve")


def has_room(folder: Path, size: int = 0) -> bool:
    """The database must stay writable, or no result could be accepted and no blob be dropped again."""
    disk = shutil.disk_usage(folder)
    return not disk.total or disk.free - size >= min(_HEADROOM_BYTES, disk.total // 2)  # some FUSE mounts say 0


def _reserve_bytes(total: int) -> int:
    return min(_RESERVE_BYTES, total // 8)


def _allocate(descriptor: int, size: int) -> None:
    if hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(descriptor, 0, size)
            return
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                raise
    with open(descriptor, "wb", closefd=False) as file:
        file.write(bytes(size))
