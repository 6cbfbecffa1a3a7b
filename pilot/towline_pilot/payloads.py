"""Collect a task's bytes: in memory while they fit in a message, and in a file beyond that."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import os
from typing import BinaryIO, Union

from towline_wire.archive import ArchiveError, write_all
from towline_wire.sync import INLINE_BYTES, Payload

_TAIL_BYTES = 4096
_PIECE_BYTES, _LONGEST_LAG = 512 << 10, 16 << 20
_BLOCK = 1 << 20
_STEP = 16 << 20  # what moving a file into the archive needs of further room


class PayloadWriter:
    """`write` never raises. If the disk fails it, `error` says how, and only the tail is kept."""

    def __init__(self, spill_path: str) -> None:
        self.spill_path = spill_path
        self.size = 0
        self.tail = b""
        self.error: OSError | None = None
        self.head = b""
        self._spill: BinaryIO | None = None

    def write(self, data: bytes) -> None:
        self.size += len(data)
        self.tail = (self.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        if self.size <= INLINE_BYTES:
            self.head += data
        elif not self.error:
            try:
                self._write_spill(data)
            except OSError as error:
                self.error = error
                self._remove_spill()

    def leave_gap(self, source: int, size: int) -> None:
        """Count and hash a large file's content, but leave its writing to `fill_gap`."""
        if self.error:
            raise self.error
        spill = self._write_spill(b"")
        self.size += size
        while size and (block := os.read(source, min(size, _BLOCK))):
            self._hasher.update(block)
            size -= len(block)
        if size:
            raise ArchiveError("an output shrank while it was being read")
        spill.seek(self.size)

    def fill_gap(self, path: str, offset: int, size: int, *, uses_up: bool) -> None:
        """From the end to the start, because only the end of a file can be cut off."""
        if self.error:
            raise self.error
        assert self._spill
        with open(path, "r+b" if uses_up else "rb") as source:
            for start in reversed(range(0, size, _STEP)):
                source.seek(start)
                self._spill.seek(offset + start)
                for at in range(start, min(start + _STEP, size), _BLOCK):
                    self._spill.write(source.read(min(_BLOCK, size - at)))
                if uses_up:
                    source.truncate(start)
        self._spill.flush()

    def discard(self) -> None:
        self._remove_spill()
        self.size, self.error = 0, None

    def finish(self, *, only_tail: bool) -> Payload | None:
        if self.size <= INLINE_BYTES:
            return _inline(self.head) if self.size else None
        if self._spill and not only_tail:
            self._spill.close()
            return {"digest": self._hasher.hexdigest(), "size": self.size}
        self._remove_spill()
        return _inline(b"[towline: only the end of this output was kept]\n" + self.tail)

    def _write_spill(self, data: bytes) -> BinaryIO:
        if self._spill is None:
            self._spill = open(self.spill_path, "wb")  # noqa: SIM115 - closed by `finish`
            self._hasher = hashlib.sha256()
            data = self.head + data
        self._hasher.update(data)
        self._spill.write(data)
        self._spill.flush()
        return self._spill

    def _remove_spill(self) -> None:
        if self._spill:
            with contextlib.suppress(OSError):
                os.unlink(self.spill_path)
                self._spill.close()
            self._spill = None


class FileWriter:
    """For a stream that bypasses the broker, which gets only its tail. It never raises either."""

    def __init__(self, descriptor: int, spill_path: str, shown: str) -> None:
        self.spill_path = spill_path
        self.size = 0
        self.tail = b""
        self.error: OSError | None = None
        self._descriptor: int | None = descriptor
        self._shown = shown

    def write(self, data: bytes) -> None:
        self.size += len(data)
        self.tail = (self.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        if self._descriptor is not None and not self.error:
            try:
                write_all(self._descriptor, data)
            except OSError as error:
                self._fail(error)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        try:
            if descriptor is not None:
                os.close(descriptor)  # NFS tells of a full disk only now
        except OSError as error:
            self._fail(error)

    def finish(self, *, only_tail: bool) -> Payload | None:
        if self.size <= _TAIL_BYTES:
            return _inline(self.tail) if self.size else None
        where = "the rest could not be written to" if self.error else "all of it was for"
        return _inline(os.fsencode(f"[towline: this is the end of the output; {where} {self._shown}]\n") + self.tail)

    def _fail(self, error: OSError) -> None:
        self.error = OSError(error.errno, error.strerror, self._shown if self._shown[0] == "/" else None)


Writer = Union[PayloadWriter, FileWriter]


def piece_of(writer: Writer, offset: int) -> tuple[int, str]:
    """What has been written from there on, and where it really starts: a follower that lags skips ahead."""
    start = min(max(offset, writer.size - _LONGEST_LAG), writer.size)
    if isinstance(writer, PayloadWriter) and writer.size <= INLINE_BYTES:
        return start, base64.b64encode(writer.head[start:]).decode()
    try:
        # Were it a device or a pipe, reading might block, or take what is another's.
        if not os.path.isfile(writer.spill_path):
            raise FileNotFoundError
        with open(writer.spill_path, "rb") as file:
            data = os.pread(file.fileno(), min(_PIECE_BYTES, writer.size - start), start)
    except OSError:
        start = max(start, writer.size - len(writer.tail))
        data = writer.tail[len(writer.tail) - (writer.size - start) :]
    return start, base64.b64encode(data).decode()


def _inline(data: bytes) -> Payload:
    return {"data": base64.b64encode(data).decode(), "size": len(data)}
