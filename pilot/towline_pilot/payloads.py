"""Collect a task's bytes: in memory while they fit in a message, and in a file to upload beyond that."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import os
from typing import BinaryIO

from towline_wire.sync import INLINE_BYTES, Payload

_TAIL_BYTES = 4096


class PayloadWriter:
    """Never raises. If the disk fails it, `error` says how, and only the tail is kept."""

    def __init__(self, spill_path: str) -> None:
        self.spill_path = spill_path
        self.size = 0
        self.tail = b""
        self.error: OSError | None = None
        self._head = b""
        self._spill: BinaryIO | None = None

    def write(self, data: bytes) -> None:
        self.size += len(data)
        self.tail = (self.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        if self.size <= INLINE_BYTES:
            self._head += data
        elif not self.error:
            try:
                self._write_spill(data)
            except OSError as error:
                self.error = error
                self._remove_spill()

    def discard(self) -> None:
        self._remove_spill()
        self.size, self.error = 0, None

    def finish(self, *, only_tail: bool) -> Payload | None:
        if self.size <= INLINE_BYTES:
            return _inline(self._head) if self.size else None
        if self._spill and not only_tail:
            self._spill.close()
            return {"digest": self._hasher.hexdigest(), "size": self.size}
        self._remove_spill()
        return _inline(b"[towline: only the end of this output was kept]\n" + self.tail)

    def _write_spill(self, data: bytes) -> None:
        if self._spill is None:
            self._spill = open(self.spill_path, "wb")  # noqa: SIM115 - closed by `finish`
            self._hasher = hashlib.sha256()
            data = self._head + data
        self._hasher.update(data)
        self._spill.write(data)
        self._spill.flush()

    def _remove_spill(self) -> None:
        if self._spill:
            with contextlib.suppress(OSError):
                os.unlink(self.spill_path)
                self._spill.close()
            self._spill = None


def _inline(data: bytes) -> Payload:
    return {"data": base64.b64encode(data).decode(), "size": len(data)}
