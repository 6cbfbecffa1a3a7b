"""Root file systems as folders, whose links must never lead a writer out of them."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
from pathlib import Path

from towline_containers.gpus import DRIVER_FOLDER

_MOST_LINKS = 40
_FOLDERS = ("/dev", "/proc", "/sys", "/tmp", "/var/tmp", DRIVER_FOLDER)
_FILES = ("/etc/passwd", "/etc/group", "/etc/hosts", "/etc/resolv.conf")


def inside(root: Path, path: str) -> Path:
    """Where `path` leads for a process whose root is `root`. It need not exist."""
    pending, reached, links = path.split("/")[::-1], [str(root)], 0
    while pending:
        name = pending.pop()
        if name == "..":
            del reached[max(len(reached) - 1, 1) :]
        elif name not in ("", "."):
            here = "/".join([*reached, name])
            if not os.path.islink(here):
                reached.append(name)
                continue
            links += 1
            if links > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            target = os.readlink(here)
            pending += target.split("/")[::-1]
            if target.startswith("/"):
                del reached[1:]
    return Path(*reached)


def make_mount_point(root: Path, path: str, *, is_folder: bool) -> None:
    place = inside(root, path)
    if not place.exists():
        (place if is_folder else place.parent).mkdir(parents=True, exist_ok=True)
        if not is_folder:
            place.touch()


def furnish(root: Path) -> Path:
    """Adds the places at which runtimes mount the node's files. An empty folder becomes an image that starts."""
    for path in (*_FOLDERS, *_FILES):
        # Runtimes would follow an absolute link on the node, and not in the image.
        link = inside(root, os.path.dirname(path)) / os.path.basename(path)
        if link.is_symlink() and (path in _FILES or os.readlink(link).startswith("/")):
            target = inside(root, path)
            link.unlink()
            if target.is_file():
                shutil.copy(target, link)
        make_mount_point(root, path, is_folder=path in _FOLDERS)
    return root


def mirror(source: Path, target: Path) -> Path:
    """A copy of a tree, made of hard links where that is possible. What this user cannot read is left out."""
    target.mkdir()
    with contextlib.suppress(PermissionError), os.scandir(source) as entries:
        for entry in entries:
            if entry.is_symlink():
                os.symlink(os.readlink(entry), target / entry.name)
            elif entry.is_dir():
                mirror(Path(entry), target / entry.name)
            elif entry.is_file():
                try:
                    os.link(entry, target / entry.name)
                except OSError:
                    with contextlib.suppress(PermissionError):
                        shutil.copy2(entry, target / entry.name)
    return target


def remove(path: Path) -> None:
    """A file, link or folder, whatever its permissions."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    for folder, names, _ in os.walk(path):
        for name in names:
            if not os.path.islink(os.path.join(folder, name)):
                with contextlib.suppress(OSError):
                    os.chmod(os.path.join(folder, name), stat.S_IRWXU)
    shutil.rmtree(path, ignore_errors=True)
