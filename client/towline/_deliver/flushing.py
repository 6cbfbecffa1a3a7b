"""Get written files onto the disk, before the broker is told that it may drop them."""

import contextlib
import ctypes
import os
import sys
import threading

# Beyond this, flushing the whole file system once is quicker than flushing each file.
_FEW = 16

_flushing_ahead = threading.Lock()


def flush(paths: list[str]) -> None:
    folders = set(map(os.path.dirname, paths))
    if len(paths) > _FEW and all(map(_flush_file_system, {os.stat(each).st_dev: each for each in folders}.values())):
        return
    for path in paths:
        # The user may have moved it already, or it may be read-only, which Windows cannot flush.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            _flush(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    for folder in folders:
        with contextlib.suppress(OSError):  # not every system can
            _flush(folder, os.O_RDONLY)


def flush_ahead(folder: str) -> None:
    """While more is being written, so that `flush` finds little left to do."""

    def work() -> None:
        with contextlib.suppress(OSError):
            _flush_file_system(folder)
        _flushing_ahead.release()

    if _flushing_ahead.acquire(blocking=False):
        threading.Thread(target=work, daemon=True).start()


def _flush(path: str, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _flush_file_system(folder: str) -> bool:
    if sys.platform != "linux":
        return False
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        return bool(ctypes.CDLL(None).syncfs(descriptor) == 0)
    finally:
        os.close(descriptor)
