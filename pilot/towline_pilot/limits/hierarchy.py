"""Find this process's cgroups, and the limits that they and their ancestors set. It only reads."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator

from towline_pilot.limits.procfs import read

UNIFIED = ""  # the controller's name that stands for version 2


def lineage(controller: str, proc: str = "/proc/self") -> list[str]:
    """The folder of our cgroup, and then those of its visible ancestors."""
    memberships = (line.split(":", 2) for line in text_of(proc, "cgroup").splitlines())
    path = next((path for _, names, path in memberships if controller in names.split(",")), None)
    for root, mount in _mounts(controller, proc):
        if path and ".." not in path.split("/") and f"{path}/".startswith(root.rstrip("/") + "/"):
            steps = [step for step in path[len(root) :].split("/") if step]
            return [os.path.join(mount, *steps[:depth]) for depth in range(len(steps), -1, -1)]
    return []


def memory_limit(proc: str = "/proc/self") -> float:
    texts = [text_of(folder, name) for folder in lineage(UNIFIED, proc) for name in ("memory.max", "memory.high")]
    texts += [text_of(folder, "memory.limit_in_bytes") for folder in lineage("memory", proc)]
    return min((int(text) for text in texts if text.isdigit()), default=math.inf)


def cpu_limit(proc: str = "/proc/self") -> float:
    """In cores."""
    quotas = [text_of(folder, "cpu.max") for folder in lineage(UNIFIED, proc)]
    quotas += [f"{text_of(v1, 'cpu.cfs_quota_us')} {text_of(v1, 'cpu.cfs_period_us')}" for v1 in lineage("cpu", proc)]
    limited = filter(None, (re.fullmatch(r"(\d+) ([1-9]\d*)", quota) for quota in quotas))
    return min((int(quota[1]) / int(quota[2]) for quota in limited), default=math.inf)


def text_of(folder: str, name: str) -> str:
    return os.fsdecode(read(os.path.join(folder, name))).strip()


def _mounts(controller: str, proc: str) -> Iterator[tuple[str, str]]:
    """Each with the cgroup that is at its top."""
    for line in text_of(proc, "mountinfo").splitlines():
        place, _, source = line.partition(" - ")
        kind, options = source.partition(" ")[0], source.rpartition(" ")[2].split(",")
        if kind == "cgroup2" if controller == UNIFIED else kind == "cgroup" and controller in options:
            root, mount = (re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), path) for path in place.split()[3:5])
            yield root, mount
