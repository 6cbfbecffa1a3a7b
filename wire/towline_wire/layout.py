"""Where each output goes. The pilot sends some there itself, and the client writes the rest."""

from __future__ import annotations

import hashlib
import os
import posixpath
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple
from urllib.parse import quote

from towline_wire.command import Destination
from towline_wire.urls import scheme_of

# Leaves room for a task's id within the usual limit of 255 bytes.
_LONGEST_STEM = 200
_DEVICE = re.compile("/dev/(?!shm/)")

# In an archive, the folder of the streams that could not be sent to their URLs.
UNSENT_STREAMS = ".towline-unsent/"

IsFolder = Callable[[str], bool]  # of a remap's target


class Target(NamedTuple):
    base: str  # as the submission wrote it: a path, a URL, or nothing
    below: str  # as the task named it; may be empty


def output_target(name: str, is_folder: bool, destination: Destination, is_folder_at: IsFolder) -> Target | None:
    """For an entry of a task's archive. None if the submission did not ask for it."""
    declared = destination.get("outputs")
    if declared is None:
        relative = None if is_folder or "/" in name or name.startswith(".") else name
    else:
        relative = _as_declared(name, is_folder, declared, destination.get("preserve_relative_paths", False))
    if relative is None:
        return None
    target = _remapped(name, relative, is_folder, destination, is_folder_at) or Target("", relative)
    return None if _is_stray_dotfile(name, target, destination) else target


def chosen_pieces(name: str, destination: Destination) -> int:
    """How many of the last pieces of an output's name the task chose. 0 if the submission names the output itself."""
    written = (*(destination.get("outputs") or ()), *(source for source, _ in destination.get("remaps") or ()))
    paths = [path for path in map(posixpath.normpath, written) if name == path or name.startswith(path + "/")]
    return name.count("/") - max((path.count("/") for path in paths), default=-1)


def stream_target(written: str, destination: Destination, is_folder_at: IsFolder) -> Target:
    """For `output` or `error`. A remap applies only to a plain name."""
    remapped = None if os.path.dirname(written) else _remapped(written, written, False, destination, is_folder_at)
    is_below_url = destination.get("output_destination") and not scheme_of(written)
    return remapped or (Target("", posixpath.basename(written)) if is_below_url else Target(written, ""))


def url_of(target: Target, destination: Destination) -> str | None:
    """None for a target among the submitter's folders."""
    if scheme_of(target.base):
        return _joined(target.base, target.below)
    root = destination.get("output_destination")
    return _joined(_joined(root, target.base.lstrip("/")), target.below) if root else None


def declares_outputs(destination: Destination) -> bool:
    """The task's whole folder does not count: the task then chooses the names."""
    return destination.get("outputs") not in (None, ["."], ["./"])


def is_within(path: str, folders: Iterable[str]) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def is_written_by_node(path: str, destination: Destination) -> bool:
    """A device, such as /dev/stdout, is always the submitter's own."""
    return is_within(path, destination.get("shared", ())) and not _DEVICE.match(path)


def name_beside(path: str, task: str) -> str:
    """The path for a task's copy, when the plain one is taken."""
    folder, name = os.path.split(path)
    stem, dot, suffixes = name.partition(".") if name[0] != "." else (name, "", "")
    if len(os.fsencode(name)) > _LONGEST_STEM:
        stem, dot, suffixes = name[:40] + hashlib.sha256(os.fsencode(name)).hexdigest()[:8], "", ""
    return os.path.join(folder, f"{stem}.{task}{dot}{suffixes}")


def _joined(url: str, below: str) -> str:
    if not below:
        return url
    if scheme_of(url) in ("file", "s3"):
        return f"{url.removesuffix('/')}/{below}"
    start, mark, query = url.partition("?")
    escaped = quote(os.fsencode(below)) if scheme_of(url) in ("http", "https") else below
    return f"{start.removesuffix('/')}/{escaped}{mark}{query}"


def _as_declared(name: str, is_folder: bool, declared: list[str], preserve: bool) -> str | None:
    """`a/b` lands as `b`, a folder as itself, and `folder/` as its contents."""
    for written in declared:
        path = posixpath.normpath(written)
        if path == "." and "/." not in f"/{name}":
            return name
        if name == path or name.startswith(path + "/"):
            below = name[len(path) + 1 :]
            if preserve:
                return name
            is_contents = written.endswith("/") and (below or is_folder)
            return below if is_contents else posixpath.basename(path) + name[len(path) :]
    return None


def _is_stray_dotfile(name: str, target: Target, destination: Destination) -> bool:
    """One that a folder's contents would put straight into the submitter's own folder."""
    if not target.below.startswith(".") or url_of(target, destination):
        return False
    is_at_top = os.path.normpath(os.path.join(destination["folder"], target.base)) == os.path.normpath(
        destination["folder"]
    )
    return is_at_top and chosen_pieces(name, destination) > target.below.count("/")


def _remapped(
    name: str, relative: str, is_folder: bool, destination: Destination, is_folder_at: IsFolder
) -> Target | None:
    for written, target in destination.get("remaps") or ():
        source = posixpath.normpath(written)
        for candidate in (relative, name):
            if candidate.startswith(source + "/"):
                return Target(target, candidate[len(source) + 1 :])
            if candidate == source:
                is_local = not (scheme_of(target) or destination.get("output_destination"))
                into = not is_folder and (target.endswith("/") or (is_local and is_folder_at(target)))
                return Target(target, posixpath.basename(candidate) if into else "")
    return None
