"""Where blobs lie on disk, and how another process reads them while the broker deletes some."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


class BlobFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._dropped = folder / "dropped"

    def prepare(self) -> None:
        """Beforehand, so that dropping a blob takes no room on a full disk."""
        self._dropped.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.sweep()

    def path(self, owner_id: int, digest: str) -> Path:
        return self.folder / str(owner_id) / digest[:2] / digest

    def all(self) -> Iterator[Path]:
        return self.folder.glob("[0-9]*/??/*")

    def drop(self, owner_id: int, digest: str) -> None:
        """While somebody holds the blobs, it is only moved aside."""
        path = self.path(owner_id, digest)
        with contextlib.suppress(FileNotFoundError), self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB) as is_unheld:
            if is_unheld:
                path.unlink()
            else:
                path.replace(self._dropped / f"{owner_id}-{digest}")

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Within this, `open` finds every blob that the store has cited since its start. It ends with the process."""
        self.prepare()
        try:
            with self._lock(fcntl.LOCK_SH):
                yield
        finally:
            self.sweep()

    def is_held(self) -> bool:
        if not self.folder.exists():
            return False
        with self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB) as is_unheld:
            return not is_unheld

    def open(self, owner_id: int, digest: str) -> BinaryIO:
        try:
            return self.path(owner_id, digest).open("rb")
        except FileNotFoundError:
            return (self._dropped / f"{owner_id}-{digest}").open("rb")

    def sweep(self) -> None:
        with self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB) as is_unheld:
            for path in self._dropped.iterdir() if is_unheld else ():
                path.unlink()

    @contextlib.contextmanager
    def _lock(self, operation: int) -> Iterator[bool]:
        descriptor = os.open(self.folder.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            yield _flock(descriptor, operation)
        finally:
            os.close(descriptor)


def _flock(descriptor: int, operation: int) -> bool:
    try:
        fcntl.flock(descriptor, operation)
    except BlockingIOError:
        return False
    return True


def flush(path: Path) -> None:
    """A file's content, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def move_into_place(flushed: Path, path: Path) -> None:
    """For good, with the two folders above it."""
    new_folders = [folder for folder in path.parents[:2] if not folder.exists()]
    for folder in reversed(new_folders):
        folder.mkdir(mode=0o700, exist_ok=True)
    os.replace(flushed, path)
    for changed in (path, *new_folders):
        flush(changed.parent)
