"""A place for blobs' files, be it a folder or a bucket. This module imports no server library."""

import contextlib
import io
import re
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from towline_broker.store.room import StoreError

MARKER = "towline-store"  # holds the identity of the store whose blobs these are

_BLOB_NAME = re.compile(r"[0-9]+/[0-9a-f]{2}/[0-9a-f]{64}(\.[0-9a-f]+)?")
_HOLDS = "holds/"
_HOLD_RENEWED_SECONDS = 60.0
_HOLD_LASTS_SECONDS = 900.0


class ShelfError(StoreError):
    """The place cannot be used now, which says nothing about what it holds."""


class Entry(NamedTuple):
    name: str
    size: int
    modified: float


def blob_name(owner_id: int, digest: str, suffix: str | None) -> str:
    return f"{owner_id}/{digest[:2]}/{digest}{suffix or ''}"


class Shelf(ABC):
    """Every method may wait for a network, so none belongs in a job of the store."""

    location: str

    @abstractmethod
    def open(self, name: str, start: int = 0) -> BinaryIO:
        """Raises FileNotFoundError only if the place is there, and the file is not."""

    @abstractmethod
    def size(self, name: str) -> int | None:
        """None if it is missing."""

    @abstractmethod
    def put(self, name: str, file: BinaryIO) -> None:
        """Whole or not at all, and for good."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """It need not exist."""

    @abstractmethod
    def entries(self, folder: str = "") -> Iterator[Entry]:
        """All files at any depth. `folder` ends with a slash."""

    def blobs(self) -> Iterator[Entry]:
        return (entry for entry in self.entries() if _BLOB_NAME.fullmatch(entry.name))

    def marked_for(self) -> str | None:
        try:
            with self.open(MARKER) as file:
                return file.read(100).decode(errors="replace").strip()
        except FileNotFoundError:
            return None

    def mark_for(self, identity: str) -> None:
        self.put(MARKER, io.BytesIO(f"{identity}\n".encode()))

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Within this, `open` finds every blob that the store has cited since its start."""
        name, leaving = f"{_HOLDS}{secrets.token_hex(8)}", threading.Event()

        def renew() -> None:
            while not leaving.wait(_HOLD_RENEWED_SECONDS):
                with contextlib.suppress(ShelfError):
                    self.put(name, io.BytesIO())

        self.put(name, io.BytesIO())
        renewing = threading.Thread(target=renew, daemon=True)
        renewing.start()
        try:
            yield
        finally:
            leaving.set()
            renewing.join()
            with contextlib.suppress(ShelfError):  # it lapses by itself
                self.delete(name)

    def is_held(self) -> bool:
        """Clears away the holds of processes that were killed."""
        holds = list(self.entries(_HOLDS))
        lapsed = [hold for hold in holds if time.time() - hold.modified > _HOLD_LASTS_SECONDS]
        for hold in lapsed:
            self.delete(hold.name)
        return len(holds) > len(lapsed)
