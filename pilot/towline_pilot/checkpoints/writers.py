"""Whether a file is still being written."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Collection


def open_for_writing(paths: Collection[str]) -> str | None:
    """One of the files that some process has open for writing. Only Linux tells."""
    by_name: dict[str, list[str]] = {}
    for path in paths:
        by_name.setdefault(os.path.basename(path), []).append(path)
    for pid in filter(str.isdigit, _entries("/proc")):
        for link in (f"/proc/{pid}/fd/{number}" for number in _entries(f"/proc/{pid}/fd")):
            with contextlib.suppress(OSError):
                # By name first: a container has other paths, and a look at a stranger's file could hang on NFS.
                for path in by_name.get(os.path.basename(os.readlink(link)), ()):
                    if os.lstat(link).st_mode & stat.S_IWUSR and os.path.samefile(link, path):
                        return path
    return None


def _entries(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
