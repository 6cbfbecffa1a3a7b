"""Unpacks an image's layer onto those below it, as an ordinary user, and never outside the image."""

from __future__ import annotations

import errno
import os
import posixpath
import shutil
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from towline_containers.base import ContainerError
from towline_containers.store.tar_stream import opened
from towline_containers.store.trees import inside, remove
from towline_wire.archive import DEEPEST
from towline_wire.room import ENTRY_BYTES, Room

_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"
_BLOCK = 2**20
# These come of a layer that contradicts itself, and not of the node's disk.
_MALFORMED = (errno.ELOOP, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENOENT, errno.ENAMETOOLONG)


def apply_layer(file: Path, root: Path, environ: Mapping[str, str], title: str) -> None:
    layer = _Layer(root)
    try:
        with opened(file, environ, title) as stream:
            for archive, member in stream.members():
                layer.add(archive, member)
    except (
        tarfile.TarError,
        zlib.error,
        EOFError,
        ValueError,
        OverflowError,
        RecursionError,
        IndexError,
        OSError,
    ) as error:
        if isinstance(error, OSError) and error.errno and error.errno not in _MALFORMED:
            raise
        raise ContainerError(f"Cannot unpack {title}: {error}", "Build and push the image again.") from None


class _Layer:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._room = Room()
        # What this layer wrote, and the folders above it. Whiteouts hide only what lower layers did.
        self._written: set[Path] = {root}
        self._parent: tuple[str, Path] | None = None

    def add(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        parent, name = posixpath.split(posixpath.normpath(f"/{member.name}"))
        if not name:
            return
        self._room.take(str(self._root), member.size + ENTRY_BYTES * member.name.count("/") + ENTRY_BYTES)
        folder = self._folder(parent)
        if name == _OPAQUE:
            self._note(folder)
            self._hide(folder)
        elif name.startswith(_WHITEOUT):
            if name[len(_WHITEOUT) :] not in ("", ".", ".."):
                self._hide(folder / name[len(_WHITEOUT) :])
        else:
            self._write(archive, member, folder / name)
            self._note(folder / name)

    def _folder(self, parent: str) -> Path:
        """Neighbours mostly share their folder, so the last is remembered until something is removed or linked."""
        if self._parent is None or self._parent[0] != parent:
            self._parent = parent, inside(self._root, parent)
            if len(self._parent[1].parts) - len(self._root.parts) >= DEEPEST:
                raise ValueError(f"its folders are more than {DEEPEST} deep")
            self._parent[1].mkdir(parents=True, exist_ok=True)
        return self._parent[1]

    def _note(self, path: Path) -> None:
        while path not in self._written:
            self._written.add(path)
            path = path.parent

    def _hide(self, path: Path) -> None:
        if path not in self._written:
            self._remove(path)
        elif _is_folder(path):
            for child in list(path.iterdir()):
                self._hide(child)

    def _remove(self, path: Path) -> None:
        self._parent = None
        remove(path)

    def _write(self, archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
        if os.path.lexists(path) and not (member.isdir() and _is_folder(path)):
            self._remove(path)
        # The owner keeps full access, to be able to remove it all. Setuid bits and devices are of no use to a task.
        mode = member.mode & 0o755
        if member.isdir():
            path.mkdir(exist_ok=True)
            path.chmod(mode | 0o700)
        elif member.issym():
            self._parent = None
            path.symlink_to(member.linkname)
        elif member.islnk():
            self._link(member.linkname, path)
        elif member.isreg() and (content := archive.extractfile(member)):
            with path.open("xb") as file:
                shutil.copyfileobj(content, file, _BLOCK)
            path.chmod(mode | 0o600)
            # Python compares a module's time with that in its compiled form.
            os.utime(path, (member.mtime, member.mtime))

    def _link(self, name: str, path: Path) -> None:
        parent, base = posixpath.split(posixpath.normpath(f"/{name}"))
        original = inside(self._root, parent) / base
        if _is_folder(original):
            raise ValueError(f"{name} is a folder, to which there can be no hard link")
        if original.is_symlink():
            self._parent = None
            path.symlink_to(os.readlink(original))
        else:
            os.link(original, path)


def _is_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()
