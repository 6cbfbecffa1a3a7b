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

from towline_wire.room import ENTRY_BYTES, Room

FILE, FOLDER, LINK, _END = b"f", b"d", b"l", b"."

# No file: the node gave the output of this name another on a shared disk. The content says why.
RENAMED = b"r"

# In folders. Python cannot remove a tree that is much deeper.
DEEPEST = 200

_CREATING = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_UNSAFE_PIECES = frozenset(("", ".", ".."))
_MARK = b"TLA1"
_HEADER = struct.Struct("!c?HQ")
_BLOCK = 1 << 20
_LONGEST_NAME = _LONGEST_LINK = 4096
_MOST_CONTENT = {FOLDER: 0, LINK: _LONGEST_LINK, RENAMED: _LONGEST_LINK}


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
        # Small files are gathered, so that whoever hashes and writes them sees few, large blocks.
        self._gathered = bytearray(_MARK)

    def add(self, path: str, name: str, ancestors: tuple[tuple[int, int], ...] = ()) -> None:
        """Add a file, or a folder with all that it holds. An empty name adds only a folder's contents."""
        if self._keep_links and name and os.path.islink(path):
            self.add_entry(LINK, name, os.fsencode(os.readlink(path)))
            return
        try:
            status = os.stat(path)
            is_endless = (status.st_dev, status.st_ino) in ancestors or name.count("/") + 1 >= DEEPEST
            is_folder = stat.S_ISDIR(status.st_mode) and not is_endless
            children = sorted(os.listdir(path)) if is_folder else None
            descriptor = os.open(path, _READING) if stat.S_ISREG(status.st_mode) else None
        except OSError:
            children = descriptor = None
        if descriptor is not None:
            try:
                self.add_file(descriptor, path, name, status)
            finally:
                os.close(descriptor)
        elif children is not None:
            if name:
                self.add_folder(name)
            inside, below = os.path.join(path, ""), f"{name}/" if name else ""
            ancestors = (*ancestors, (status.st_dev, status.st_ino))
            for child in children:
                self.add(inside + child, below + child, ancestors)
        else:
            self.skipped.append(name)

    def add_entry(self, kind: bytes, name: str, content: bytes) -> None:
        self.begin_entry(kind, name, size=len(content))
        self._gathered += content

    def close(self) -> None:
        self.begin_entry(_END, "")
        self.flush()

    def add_folder(self, name: str) -> None:
        self.begin_entry(FOLDER, name)

    def add_file(self, descriptor: int, path: str, name: str, status: os.stat_result) -> None:
        self.begin_entry(FILE, name, is_executable(path, status.st_mode), status.st_size)
        left = status.st_size
        while left:
            block = os.read(descriptor, min(left, _BLOCK))
            if not block:
                raise ArchiveError(f"{path} shrank while it was being read")
            left -= len(block)
            self._gathered += block
            if len(self._gathered) >= _BLOCK:
                self.flush()

    def begin_entry(self, kind: bytes, name: str, executable: bool = False, size: int = 0) -> None:
        encoded = name.encode("utf-8", "surrogateescape")
        self._gathered += _HEADER.pack(kind, executable, len(encoded), size) + encoded

    def flush(self) -> None:
        self._write(bytes(self._gathered))
        self._gathered.clear()


def is_executable(path: str, mode: int) -> bool:
    """Windows has no such bit, so there a file is judged by how it begins."""
    if sys.platform == "win32":
        with open(path, "rb") as file:
            return file.read(4).startswith((b"#!", b"\x7fELF"))
    return bool(mode & stat.S_IXUSR)


def is_safe_name(name: str) -> bool:
    """Whether the name stays below the folder that it is joined to, on a POSIX system."""
    pieces = name.split("/")
    return "\0" not in name and _UNSAFE_PIECES.isdisjoint(pieces) and len(pieces) <= DEEPEST


def read_entries(source: Readable) -> Iterator[Entry]:
    if _read(source, len(_MARK)) != _MARK:
        raise ArchiveError("this is not a Towline archive")
    while True:
        kind, executable, name_length, size = _HEADER.unpack(_read(source, _HEADER.size))
        if kind == _END:
            return
        name = _read(source, name_length).decode("utf-8", "surrogateescape")
        is_known = kind == FILE or size <= _MOST_CONTENT.get(kind, -1)
        if not (is_known and name_length <= _LONGEST_NAME and is_safe_name(name)):
            raise ArchiveError(f"the archive holds an unsafe entry, {name[:200]!r}")
        content = _blocks(source, size)
        yield Entry(kind, name, executable, size, content)
        for _ in content:
            pass


def unpack(source: Readable, folder: str, *, keep_links: bool = False, dated: float | None = None) -> None:
    """On a node. A file or link that is in the way is replaced, never followed. Files get the time `dated`."""
    os.makedirs(folder, exist_ok=True)
    links, made, room = {}, {folder}, Room()
    for entry in read_entries(source):
        path = f"{folder}/{entry.name}"
        _make_folder(path if entry.kind == FOLDER else path.rpartition("/")[0], made, room)
        room.take(path, entry.size + ENTRY_BYTES)
        if entry.kind == FILE:
            _write_file(path, entry, dated)
        elif entry.kind == LINK:
            links[path] = os.fsdecode(b"".join(entry.content))
            if not keep_links or "\0" in links[path]:
                raise ArchiveError(f"the archive holds a link, {entry.name!r}")
    # Every parent is a real folder by now, so nothing is ever written through a link.
    for path, target in links.items():
        if os.path.islink(path) or os.path.isfile(path):
            os.unlink(path)
        os.symlink(target, path)


def _make_folder(path: str, made: set[str], room: Room) -> None:
    if path in made:
        return
    _make_folder(path.rpartition("/")[0], made, room)
    room.take(path, ENTRY_BYTES)
    try:
        os.mkdir(path)
    except FileExistsError:
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            os.mkdir(path)
    made.add(path)


def _write_file(path: str, entry: Entry, dated: float | None) -> None:
    mode = 0o777 if entry.executable else 0o666
    try:
        descriptor = os.open(path, _CREATING, mode)
    except FileExistsError:
        os.unlink(path)  # it may be a link, a pipe, or another name of a file elsewhere
        descriptor = os.open(path, _CREATING, mode)
    try:
        for block in entry.content:
            write_all(descriptor, block)
        if dated is not None:
            os.utime(descriptor, (dated, dated))
    finally:
        os.close(descriptor)


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _read(source: Readable, size: int) -> bytes:
    data = source.read(size)
    return data if len(data) == size else data + b"".join(_blocks(source, size - len(data)))


def _blocks(source: Readable, size: int) -> Iterator[bytes]:
    while size:
        block = source.read(min(size, _BLOCK))
        if not block:
            raise ArchiveError("the archive is cut short")
        size -= len(block)
        yield block
