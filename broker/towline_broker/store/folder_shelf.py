"""Blobs in a folder. This module imports no server library."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from towline_broker.store.blob_files import BlobFiles, flush, move_into_place
from towline_broker.store.shelf import MARKER, Entry, Shelf, ShelfError

_MOUNT = "Mount it at the same path on every broker's and worker's machine, for one Unix account."


class FolderShelf(Shelf):
    """One that several machines may share. It relies on no lock, and on nothing but renaming."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.location = str(folder)

    def open(self, name: str, start: int = 0) -> BinaryIO:
        with self._reaching(name):
            file = (self.folder / name).open("rb")
            file.seek(start)
            return file

    def size(self, name: str) -> int | None:
        with contextlib.suppress(FileNotFoundError), self._reaching(name):
            return (self.folder / name).stat().st_size
        return None

    def put(self, name: str, file: BinaryIO) -> None:
        partial = self.folder / f".{secrets.token_hex(8)}.partial"
        if name != MARKER:
            self.require_mounted()
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as copy:
                shutil.copyfileobj(file, copy)
            flush(partial)
            move_into_place(partial, self.folder / name)
        except OSError as error:
            with contextlib.suppress(OSError):
                partial.unlink()
            raise self._failure(error) from None

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._reaching(name):
            (self.folder / name).unlink()
            flush((self.folder / name).parent)  # or it could come back after the store has forgotten it

    def entries(self, folder: str = "") -> Iterator[Entry]:
        for parent, _, names in os.walk(self.folder / folder):
            for path in (Path(parent, name) for name in names):
                with contextlib.suppress(FileNotFoundError):
                    status = path.stat()
                    yield Entry(str(path.relative_to(self.folder)), status.st_size, status.st_mtime)

    def require_mounted(self) -> None:
        if self.size(MARKER) is None:
            raise ShelfError(f"the blobs' folder {self.folder} has lost its file {MARKER}", fix=_MOUNT)

    @contextlib.contextmanager
    def _reaching(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            if name != MARKER:
                self.require_mounted()
            raise
        except OSError as error:
            raise self._failure(error) from None

    def _failure(self, error: OSError) -> ShelfError:
        return ShelfError(f"cannot use the blobs' folder {self.folder}: {error.strerror}", fix=_MOUNT)


class OwnShelf(FolderShelf):
    """The default folder, in the home of a store's only broker."""

    def open(self, name: str, start: int = 0) -> BinaryIO:
        owner_id, _, digest = name.split("/")
        file = BlobFiles(self.folder).open(int(owner_id), digest)
        file.seek(start)
        return file

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with BlobFiles(self.folder).held():
            yield

    def is_held(self) -> bool:
        return BlobFiles(self.folder).is_held()

    def require_mounted(self) -> None:
        """It has no marker."""
