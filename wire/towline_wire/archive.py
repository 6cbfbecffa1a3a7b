"""A stream of files and folders, and its safe unpacking.

After the mark, each entry is a header (kind, whether executable, length of the name, length of the content), the name
in UTF-8 and the content. An empty header ends the archive. With no times or owners, equal trees give equal digests.
Tar would pad every result to 10 KB, and brings hard links, devices and sparse bombs that nothing here needs.
"""

from __future__ import annotations

import os
import stat
import struct
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

FILE, FOLDER, LINK, _END = b"f", b"d", b"l", b"."

_MARK = b"TLA1"
_HEADER = struct.Struct("!c?HQ")
_BLOCK = 1 << 20
_LONGEST_LINK = 4096


class ArchiveError(ValueError):
    """The archive is damaged or unsafe, or a file changed while it was packed."""


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Entry(NamedTuple):
    kind: bytes
    name: str
    executable: bool
    size: int
    content: Iterator[bytes]  # valid until the next entry is read


class Packer:
    """Writes an archive. Links are followed unless `keep_links`; what cannot be packed is named in `skipped`."""

    def __init__(self, write: Callable[[bytes], object], *, keep_links: bool = False) -> None:
        self.skipped: list[str] = []
        self._write = write
        self._keep_links = keep_links
        write(_MARK)

    def add(self, path: str, name: str, ancestors: tuple[tuple[int, int], ...] = ()) -> None:
        """Add a file, or a folder with all that it holds. An empty name adds only a folder's contents."""
        if self._keep_links and name and os.path.islink(path):
            target = os.fsencode(os.readlink(path))
            self._header(LINK, name, size=len(target))
            self._write(target)
            return
        try:
            status = os.stat(path)
        except OSError:
            self.skipped.append(name)
            return
        identity = (status.st_dev, status.st_ino)
        if not os.access(path, os.R_OK):
            self.skipped.append(name)
        elif stat.S_ISREG(status.st_mode):
            self._add_file(path, name, status)
        elif stat.S_ISDIR(status.st_mode) and identity not in ancestors:
            if name:
                self._header(FOLDER, name)
            for child in sorted(os.listdir(path)):
                self.add(os.path.join(path, child), f"{name}/{child}" if name else child, (*ancestors, identity))
        else:
            self.skipped.append(name)

    def close(self) -> None:
        self._header(_END, "")

    def _add_file(self, path: str, name: str, status: os.stat_result) -> None:
        with open(path, "rb", buffering=0) as file:
            self._header(FILE, name, is_executable(path, status.st_mode), status.st_size)
            for block in _blocks(file, status.st_size, f"{path} shrank while it was being read"):
                self._write(block)

    def _header(self, kind: bytes, name: str, executable: bool = False, size: int = 0) -> None:
        encoded = name.encode("utf-8", "surrogateescape")
        self._write(_HEADER.pack(kind, executable, len(encoded), size) + encoded)


def is_executable(path: str, mode: int) -> bool:
    """Windows has no such bit, so there a file is judged by how it begins."""
    if sys.platform == "win32":
        with open(path, "rb") as file:
            return file.read(4).startswith((b"#!", b"\x7fELF"))
    return bool(mode & stat.S_IXUSR)


def is_safe_name(name: str) -> bool:
    """Whether the name stays below the folder that it is joined to, on a POSIX system."""
    return "\0" not in name and all(piece not in ("", ".", "..") for piece in name.split("/"))


def read_entries(source: Readable) -> Iterator[Entry]:
    if _read(source, len(_MARK)) != _MARK:
        raise ArchiveError("this is not a Towline archive")
    while True:
        kind, executable, name_length, size = _HEADER.unpack(_read(source, _HEADER.size))
        if kind == _END:
            return
        name = _read(source, name_length).decode("utf-8", "surrogateescape")
        if kind not in (FILE, FOLDER, LINK) or not is_safe_name(name) or (kind == LINK and size > _LONGEST_LINK):
            raise ArchiveError(f"the archive holds an unsafe entry, {name!r}")
        content = _blocks(source, size)
        yield Entry(kind, name, executable, size, content)
        for _ in content:
            pass


def unpack(source: Readable, folder: str, *, keep_links: bool = False) -> None:
    """Unpack into a folder that holds no links, on a node."""
    links = []
    for entry in read_entries(source):
        path = os.path.join(folder, entry.name)
        os.makedirs(path if entry.kind == FOLDER else os.path.dirname(path), exist_ok=True)
        if entry.kind == FILE:
            mode = 0o777 if entry.executable else 0o666
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
                file.writelines(entry.content)
        elif entry.kind == LINK:
            if not keep_links:
                raise ArchiveError(f"the archive holds a link, {entry.name!r}")
            links.append((os.fsdecode(b"".join(entry.content)), path))
    # Every parent is a real folder by now, so nothing is ever written through a link.
    for target, path in links:
        os.symlink(target, path)


def _read(source: Readable, size: int) -> bytes:
    return b"".join(_blocks(source, size))


def _blocks(source: Readable, size: int, if_short: str = "the archive is cut short") -> Iterator[bytes]:
    while size:
        block = source.read(min(size, _BLOCK))
        if not block:
            raise ArchiveError(if_short)
        size -= len(block)
        yield block
