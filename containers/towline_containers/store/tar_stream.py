"""Reads a layer once from start to end, and refuses one that unpacks to far more than it weighs."""

from __future__ import annotations

import gzip
import subprocess
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from towline_containers.base import ContainerError
from towline_containers.calls import locate
from towline_wire.archive import Readable
from towline_wire.room import ENTRY_BYTES
from towline_wire.units import GB, MB, format_size

_GZIP_MAGIC, _ZSTD_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
# Real layers shrink to a third or so, and zeros to a thousandth.
_FREE_BYTES, _MOST_GROWTH = 4 * GB, 100
_LONGEST_HEADERS = MB  # of one entry: tarfile reads names, attributes and maps of holes into memory
_MOST_GLOBAL_HEADERS = 100


class TarStream:
    """Its `read`, `seek` and `tell` are for tarfile."""

    def __init__(self, source: Readable, packed_size: int) -> None:
        self._source = source
        self._most = _FREE_BYTES + _MOST_GROWTH * packed_size
        self._position = self._unpacked = 0
        self._header_bytes_left: float = _LONGEST_HEADERS

    def members(self) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
        archive = tarfile.TarFile(fileobj=cast("IO[bytes]", self))
        while member := archive.next():
            cast(Any, archive).members.clear()
            if member.size < 0 or len(archive.pax_headers) > _MOST_GLOBAL_HEADERS:
                raise ValueError("its headers are malformed")
            self._unpacked += member.size + ENTRY_BYTES  # for a sparse file, with its holes
            self._check(self._unpacked)
            self._header_bytes_left = float("inf")
            yield archive, member
            self._header_bytes_left = _LONGEST_HEADERS

    def read(self, size: int) -> bytes:
        self._header_bytes_left -= size
        if size < 0 or self._header_bytes_left < 0:
            raise ValueError("the headers of an entry are too long")
        return self._read(size)

    def seek(self, position: int) -> None:
        if position < self._position:
            raise ValueError("its entries overlap")
        while self._position < position and self._read(min(position - self._position, MB)):
            pass

    def tell(self) -> int:
        return self._position

    def _read(self, size: int) -> bytes:
        block = self._source.read(size)
        self._position += len(block)
        self._check(self._position)
        return block

    def _check(self, size: int) -> None:
        if size > self._most:
            raise ValueError(f"it unpacks to more than {format_size(self._most)}, out of all proportion to its size")


@contextmanager
def opened(file: Path, environ: Mapping[str, str], title: str) -> Iterator[TarStream]:
    size = file.stat().st_size
    with file.open("rb") as packed:
        start = packed.peek(4)
        if not start.startswith(_ZSTD_MAGIC):
            yield TarStream(gzip.GzipFile(fileobj=packed) if start.startswith(_GZIP_MAGIC) else packed, size)
            return
    zstd = locate("zstd", environ)
    if zstd is None:
        fix = "Put zstd on the pilot's PATH, or push the image with gzip."
        raise ContainerError(f"This node has no zstd, with which {title} is compressed.", fix, blames_node=True)
    with subprocess.Popen([zstd, "-dcq", file], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        stream = TarStream(process.stdout, size)
        yield stream
        stream.seek(2**63)
        if process.wait():
            raise ValueError("zstd cannot read it")
