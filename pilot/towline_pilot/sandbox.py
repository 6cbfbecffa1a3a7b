"""A task's folder: put the inputs in, and see which outputs there are."""

from __future__ import annotations

import os
import stat
import time
from typing import NamedTuple

from towline_pilot.cache_index import Seal, seal_of
from towline_pilot.transfers.local import clone
from towline_pilot.transfers.retries import TransferError
from towline_wire.archive import ArchiveError, is_safe_name, unpack

# File times are coarse, so a quick task's change could otherwise carry the same time as our copy.
_BACKDATING_SECONDS = 2

CachedInput = tuple[str, str, str, "Seal | None"]  # its name, its kind, and its path and seal in the cache
Seals = dict[str, Seal]  # of a file, under the empty name; or of all that is in a folder
Snapshot = dict[str, Seals]  # of all at the top of the task's folder


class Outputs(NamedTuple):
    present: list[str]
    missing: list[str]
    left_behind: list[str]


def put_in(folder: str, cached_input: CachedInput) -> None:
    """As a copy of the task's own, so that it can damage neither the cache nor another task."""
    name, kind, cached, seal = cached_input
    if not is_safe_name(name) and (name or kind != "archive"):
        raise ArchiveError(f"the input name {name!r} leads out of the task's folder")
    path, dated = os.path.join(folder, name), time.time() - _BACKDATING_SECONDS
    os.makedirs(path if kind == "archive" else os.path.dirname(path), exist_ok=True)
    if kind == "archive":
        with open(cached, "rb", buffering=1 << 20) as archive:
            unpack(archive, path, dated=dated)
    else:
        clone(cached, path)
        os.utime(path, (dated, dated))
        if kind == "program":
            os.chmod(path, 0o755)
    if seal_of(os.stat(cached)) != seal:
        raise TransferError(f"another task changed the node's copy of {name}", blames_node=True)


def snapshot(folder: str) -> Snapshot:
    return {name: seals(os.path.join(folder, name)) for name in os.listdir(folder)}


def seals(path: str) -> Seals:
    status = os.lstat(path)
    if not stat.S_ISDIR(status.st_mode):
        return {"": seal_of(status)}
    found: Seals = {}
    unread = [path]
    while unread:
        with os.scandir(unread.pop()) as entries:
            for entry in entries:
                status = entry.stat(follow_symlinks=False)
                is_folder = stat.S_ISDIR(status.st_mode)
                found[entry.path[len(path) :]] = (status.st_mode, 0, 0) if is_folder else seal_of(status)
                if is_folder:
                    unread.append(entry.path)
    return found


def find_outputs(folder: str, declared: list[str] | None, before: Snapshot) -> Outputs:
    """The declared ones, or else the new and changed files at the top."""
    names = sorted(os.listdir(folder))
    folders = [name for name in names if not name.startswith(".") and os.path.isdir(os.path.join(folder, name))]
    hidden = []
    if declared is None:
        changed = [name for name in names if name not in folders and _may_be_output(folder, name, before)]
        wanted = [name for name in changed if not name.startswith(".")]
        hidden = [name for name in changed if name.startswith(".") and os.path.isfile(os.path.join(folder, name))]
    else:
        wanted = _normalised(declared)
    present = [name for name in wanted if os.path.exists(os.path.join(folder, name))]
    missing = [name for name in wanted if name not in present] if declared else []
    covered = {name.partition("/")[0] for name in present}
    others = [name for name in folders if not covered & {name, ""} and _may_be_output(folder, name, before)]
    return Outputs(present, missing, [*(f"{name}/" for name in others if _holds_files(folder, name)), *hidden])


def find_state(folder: str, declared: list[str] | None, before: Snapshot) -> Snapshot:
    """What a checkpoint holds: the declared files that there are, or else all that is new or changed."""
    names = None if declared is None else _normalised(declared)
    if names is None or names == [""]:
        names = [name for name in sorted(os.listdir(folder)) if _may_be_output(folder, name, before)]
    return {name: seals(os.path.join(folder, name)) for name in names if os.path.lexists(os.path.join(folder, name))}


def _normalised(declared: list[str]) -> list[str]:
    """Each output once, and none that another one holds. The task's whole folder is the empty name."""
    names = {"" if name == "." else name for name in map(os.path.normpath, declared)}
    if unsafe := [name for name in names if name and not is_safe_name(name)]:
        raise ArchiveError(f"the output {unsafe[0]} lies outside the task's folder")
    if "" in names:
        return [""]
    return sorted(name for name in names if not any(name.startswith(other + "/") for other in names))


def _holds_files(folder: str, name: str) -> bool:
    return any(files for _, _, files in os.walk(os.path.join(folder, name)))


def _may_be_output(folder: str, name: str, before: Snapshot) -> bool:
    """A new mode or a new link leaves an input an input."""
    if name not in before:
        return True
    then, now = before[name], seals(os.path.join(folder, name))
    return then != now and (then.keys() != now.keys() or any(then[key][:2] != now[key][:2] for key in now))
