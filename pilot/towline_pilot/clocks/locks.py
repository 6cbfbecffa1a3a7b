"""Lock clocks through NVML, which needs root.

Such a lock outlives the process that took it. So each GPU has a file on the node, which is not empty while its clock
may be locked, and which the pilot holds by `flock`. One that is not empty and not held is for anyone to put right.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
from collections.abc import Mapping
from typing import BinaryIO

from towline_pilot.clocks.hold import ClockError
from towline_pilot.log import log
from towline_pilot.nvml import NO_PERMISSION, Device, NvmlError


def records_folder(environ: Mapping[str, str]) -> str:
    """Not under TMPDIR, which may be one job's own."""
    usual = f"/tmp/towline-clocks-{os.geteuid()}" if os.geteuid() else "/run/towline-clocks"
    return environ.get("TOWLINE_CLOCK_RECORDS") or usual


class Locks:
    """On all these GPUs, or on none."""

    def __init__(self, folder: str, uuids: list[str], wanted: int) -> None:
        self._records: dict[str, BinaryIO] = {}
        try:
            self.clock = self._lock_all(folder, uuids, wanted)
        except NvmlError as error:
            self.release()
            raise ClockError(f"NVML would not set it: {error}", is_lasting=error.code == NO_PERMISSION) from None
        except OSError as error:
            self.release()
            cause = "another pilot holds its clock" if isinstance(error, BlockingIOError) else f"no record: {error}"
            raise ClockError(cause) from None

    def release(self) -> None:
        while self._records:
            _restore(*self._records.popitem())

    def _lock_all(self, folder: str, uuids: list[str], wanted: int) -> int:
        devices = {uuid: Device(uuid) for uuid in uuids}
        if any(device.is_in_use() for device in devices.values()):
            raise ClockError("another process is using its GPU")
        supported = devices[uuids[0]].clocks()
        clock = next((clock for clock in supported if clock >= wanted), supported[-1])
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        for uuid, device in devices.items():
            record = self._records[uuid] = _open_record(folder, uuid)
            was_clear = not record.tell()
            record.write(b"%d\n" % clock)
            try:
                device.lock_clock(supported[0], clock)  # a ceiling, so that it may still slow down while it waits
            except NvmlError:
                if was_clear:
                    record.truncate(0)
                raise
        return clock


def restore_abandoned(folder: str) -> None:
    """The clocks that dead pilots have left locked."""
    with contextlib.suppress(OSError):
        for uuid in os.listdir(folder):
            with contextlib.suppress(OSError):
                if os.path.getsize(os.path.join(folder, uuid)) and _restore(uuid, _open_record(folder, uuid)):
                    log(f"restored the clock of {uuid}, which a pilot had left locked")


def _open_record(folder: str, uuid: str) -> BinaryIO:
    found = os.lstat(folder)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & stat.S_IWOTH:
        raise PermissionError(f"{folder} is not this account's own folder. Set TOWLINE_CLOCK_RECORDS to one that is")
    with contextlib.ExitStack() as unless_held:
        record = unless_held.enter_context(open(os.path.join(folder, uuid), "ab", buffering=0))
        fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
        unless_held.pop_all()
    record.seek(0, os.SEEK_END)
    return record


def _restore(uuid: str, record: BinaryIO) -> bool:
    """Closes the record, and says whether a clock was restored."""
    with record:
        if not record.seek(0, os.SEEK_END):
            return False
        try:
            Device(uuid).unlock_clock()
        except NvmlError as error:
            log(f"cannot restore the clock of {uuid}: {error}. As root, run `nvidia-smi -i {uuid} -rgc`.")
            return False
        record.truncate(0)
        return True
