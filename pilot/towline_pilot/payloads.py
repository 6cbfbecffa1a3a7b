"""Collect a task's bytes: in memory while they fit in a message, and in a file to upload beyond that."""

from __future__ import annotations

import base64
import hashlib
import os
from typing import BinaryIO

from towline_wire.sync import INLINE_BYTES, Payload

_TAIL_BYTES = 4096


class PayloadWriter:
    def __init__(self, spill_path: str) -> None:
        self.spill_path = spill_path
        self.size = 0
        self.tail = b""
        self._head = b""
        self._spill: BinaryIO | None = None

    def write(self, data: bytes) -> None:
        self.size += len(data)
        self.tail = (self.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        if self.size <= INLINE_BYTES:
            self._head += data
            return
        if self._spill is None:
            self._spill = open(self.spill_path, "wb")  # noqa: SIM115 - closed by `finish`
            self._hasher = hashlib.sha256()
            data = self._head + data
        self._hasher.update(data)
        self._spill.write(data)

    def shorten(self) -> None:
        """Keep only what needs no upload, and mark the cut."""
        if self._spill is not None:
            self._spill.close()
            os.unlink(self.spill_path)
            self._spill = None
            self._head = b"[towline: the task was stopped, and only the end of its output is kept]\n" + self.tail
            self.size = len(self._head)

    def finish(self) -> Payload:
        if self._spill is None:
            return {"data": base64.b64encode(self._head).decode(), "size": self.size}
        self._spill.close()
        return {"digest": self._hasher.hexdigest(), "size": self.size}
