"""A task's folder: put the inputs in, and take the outputs out."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Callable
from typing import NamedTuple

from towline_wire.archive import ArchiveError, Packer, is_safe_name, unpack

_MOST_NAMED = 20

Snapshot = dict[str, object]


class Collected(NamedTuple):
    missing: list[str]
    left_behind: list[str]


def stage_in(folder: str, inputs: list[tuple[str, str, str]]) -> Snapshot:
    """Copy each (name, kind, cached path), so that no task can damage the cache, and note what is there."""
    for name, kind, cached in inputs:
        if not is_safe_name(name) and (name or kind != "archive"):
            raise ArchiveError(f"the input name {name!r} leads out of the task's folder")
        path = os.path.join(folder, name)
        os.makedirs(path if kind == "archive" else os.path.dirname(path), exist_ok=True)
        if kind == "archive":
            with open(cached, "rb") as archive:
                unpack(archive, path)
        else:
            shutil.copyfile(cached, path)
            if kind == "program":
                os.chmod(path, 0o755)
    return {name: _signature(os.path.join(folder, name), backdate=True) for name in os.listdir(folder)}


def collect(folder: str, declared: list[str] | None, before: Snapshot, write: Callable[[bytes], None]) -> Collected:
    """Pack the declared outputs, or else the new and changed files at the top. Nothing is written if there are none."""
    changed = [name for name in sorted(os.listdir(folder)) if _has_changed(folder, name, before)]
    visible = [name for name in changed if not name.startswith(".")]
    folders = [name for name in visible if os.path.isdir(os.path.join(folder, name))]
    wanted = [name for name in visible if name not in folders] if declared is None else _normalised(declared)
    present = [name for name in wanted if os.path.exists(os.path.join(folder, name))]
    missing = [name for name in wanted if name not in present] if declared else []
    covered = {name.partition("/")[0] for name in present}
    left_behind = [f"{name}/" for name in folders if not covered & {name, ""} and _holds_files(folder, name)]
    if declared is None:
        left_behind += [name for name in changed if name not in visible and os.path.isfile(os.path.join(folder, name))]
    if present:
        packer = Packer(write)
        for name in present:
            packer.add(os.path.join(folder, name), name)
        packer.close()
        left_behind += packer.skipped
    return Collected(missing, left_behind[:_MOST_NAMED])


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


def _has_changed(folder: str, name: str, before: Snapshot) -> bool:
    return name not in before or before[name] != _signature(os.path.join(folder, name))


def _signature(path: str, *, backdate: bool = False) -> object:
    status = os.lstat(path)
    if stat.S_ISDIR(status.st_mode):
        return {name: _signature(os.path.join(path, name), backdate=backdate) for name in os.listdir(path)}
    if backdate:
        # File times are coarse, so a quick task's change could otherwise carry the same time as our copy.
        os.utime(path, (status.st_atime, status.st_mtime - 2))
        status = os.lstat(path)
    return status.st_size, status.st_mtime_ns
