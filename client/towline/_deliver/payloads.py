"""Read a task's bytes, whether they came inside a message or are a blob."""

import base64
import hashlib
import io
from collections.abc import Callable, Iterator
from typing import Any

from towline._api import Api
from towline_core.errors import TowlineError
from towline_wire.sync import Payload

DISTRUST_SITE = "Tell the owner of the site that `towline tasks` shows, and run the task again elsewhere."
_ASK_AGAIN = "Try again. If it stays so, ask the broker's admin to run `towline check`."


class DamagedError(TowlineError):
    """What came is not what a task printed or left."""


def read_payload(api: Api, bundle: int, payload: Payload | None, consume: Callable[[Iterator[bytes]], object]) -> None:
    if not payload or "digest" not in payload:
        consume(iter([_inline(payload)]))
        return

    def verified(blocks: Iterator[bytes]) -> Iterator[bytes]:
        hasher = hashlib.sha256()
        for block in blocks:
            hasher.update(block)
            yield block
        if hasher.hexdigest() != payload["digest"]:
            raise DamagedError("its output was damaged in the broker's store, or on the way", fix=_ASK_AGAIN)

    api.download(f"bundles/{bundle}/blobs/{payload['digest']}", lambda blocks: consume(verified(blocks)))


def has_content(path: str, digest: str) -> bool:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == digest
    except OSError:
        return False


def ends_with(path: str, payload: Payload | None) -> bool:
    """Whether the file is the stream whose tail this is. A tail's first line may be our note on it."""
    tail = _inline(payload).partition(b"\n")[2]
    try:
        with open(path, "rb") as file:
            file.seek(-len(tail), io.SEEK_END)
            return bool(tail) and file.read() == tail
    except OSError:
        return False


def _inline(payload: Payload | None) -> bytes:
    try:
        return base64.b64decode((payload or {}).get("data", ""))
    except ValueError:
        raise DamagedError("its pilot sent something that is not its output", fix=DISTRUST_SITE) from None


class BlockReader(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(filter(None, self._blocks), b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size
