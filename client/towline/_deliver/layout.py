"""Where each output lands. A site is not trusted with the submitter's disk, so only the submission decides."""

import os
import posixpath
from typing import Any

from towline._deliver.spelling import local_spelling


def landing(name: str, is_folder: bool, destination: dict[str, Any]) -> str | None:
    """The path for an entry of a task's archive; None if the submission did not ask for it."""
    declared = destination.get("outputs")
    if declared is None:
        relative = None if is_folder or "/" in name or name.startswith(".") else name
    else:
        relative = _as_declared(name, is_folder, declared, destination.get("preserve_relative_paths", False))
    if relative is None:
        return None
    path = _remapped(name, relative, is_folder, destination)
    return os.path.normpath(os.path.join(destination["folder"], local_spelling(relative) if path is None else path))


def stream_landing(written: str, destination: dict[str, Any]) -> str:
    """The path for `output` or `error`. A remap applies only to a plain name."""
    relative = None if os.path.dirname(written) else _remapped(written, written, False, destination)
    return os.path.normpath(os.path.join(destination["folder"], relative or written))


def _as_declared(name: str, is_folder: bool, declared: list[str], preserve: bool) -> str | None:
    """`a/b` lands as `b`, a folder as itself, and `folder/` as its contents."""
    for written in declared:
        path = posixpath.normpath(written)
        if path == ".":
            return None if name.startswith(".") else name
        if name == path or name.startswith(path + "/"):
            below = name[len(path) + 1 :]
            if preserve:
                return name
            is_contents = written.endswith("/") and (below or is_folder)
            return below if is_contents else posixpath.basename(path) + name[len(path) :]
    return None


def _remapped(name: str, relative: str, is_folder: bool, destination: dict[str, Any]) -> str | None:
    for written, target in destination.get("remaps") or ():
        source = posixpath.normpath(written)
        for candidate in (relative, name):
            if candidate.startswith(source + "/"):
                return os.path.join(target, local_spelling(candidate[len(source) + 1 :]))
            if candidate == source:
                into = not is_folder and (
                    target.endswith(("/", os.sep)) or os.path.isdir(os.path.join(destination["folder"], target))
                )
                return os.path.join(target, local_spelling(posixpath.basename(candidate))) if into else str(target)
    return None
