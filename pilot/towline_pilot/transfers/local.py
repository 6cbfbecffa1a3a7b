"""Copies on the node's own file systems."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import stat
import sys
from collections.abc import Iterator

from towline_pilot.transfers.retries import TransferError
from towline_wire.archive import ArchiveError, Packer

_FICLONE = 0x40049409


def clone(source: str, path: str) -> None:
    """A private copy, which shares its blocks where the file system can."""
    if sys.platform == "linux":
        with open(source, "rb") as original, open(path, "wb") as copy, contextlib.suppress(OSError):
            fcntl.ioctl(copy, _FICLONE, original.fileno())
            return
    shutil.copyfile(source, path)


def version_of(path: str) -> dict[str, str]:
    status = os.stat(path)
    return {"stat": f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"}


def copy_in(source: str, path: str) -> dict[str, str]:
    """Gives the version that was copied."""
    version, mode = version_of(source), os.stat(source).st_mode
    if not stat.S_ISREG(mode):
        raise TransferError("it is neither a file nor a folder")
    clone(source, path)
    os.chmod(path, 0o600 | mode & 0o100)
    if version_of(source) != version:
        raise TransferError("it changed while it was being read", passing=True)
    return version


def pack(folder: str, path: str) -> None:
    with open(path, "wb") as file:
        packer = Packer(file.write)
        try:
            packer.add(folder, "")
        except ArchiveError as error:
            raise TransferError(str(error), passing=True) from None
        packer.close()
    if packer.skipped:
        raise TransferError(f"{packer.skipped[0] or 'it'} is unreadable, a bad link or a device")


@contextlib.contextmanager
def draft_beside(source: str, path: str) -> Iterator[str]:
    """A whole and durable copy in the folder of `path`, for the block to rename."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = os.path.join(os.path.dirname(path), f".towline-{os.urandom(6).hex()}")
    try:
        descriptor = os.open(
            draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if os.access(source, os.X_OK) else 0o666
        )
        try:
            clone(source, draft)
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        yield draft
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)
