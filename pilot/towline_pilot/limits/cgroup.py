"""A cgroup (version 2) for each slot, where one has been delegated to the pilot.

    the delegated cgroup ─┬─ towline-pilot    the guardian and the pilot
                          └─ towline-slot-PID    a slot and its task

The slot stays in its cgroup from task to task, because moving a process takes longer than a tiny task does.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import math
import os

from towline_pilot.limits import procfs
from towline_pilot.limits.hierarchy import UNIFIED, lineage, text_of
from towline_wire.units import MB

_PILOT = "towline-pilot"
_SLOT_MEMORY = 32 * MB
_PERIOD_MICROSECONDS = 100_000
_TRIES = 5


class SlotCgroup:
    def __init__(self, folder: str, *, limits_cores: bool) -> None:
        self._limits_cores = limits_cores
        self._folder = folder
        self._settings: dict[str, str] = {}
        self._events = self._oom_events()

    def limit(self, cpus: int, memory: float) -> None:
        if memory < math.inf:
            self._set("memory.max", str(int(memory) + _SLOT_MEMORY))
        if self._limits_cores:
            # A twentieth more, for the slot's own work.
            self._set("cpu.max", f"{cpus * _PERIOD_MICROSECONDS + _PERIOD_MICROSECONDS // 20} {_PERIOD_MICROSECONDS}")

    def lift_memory_limit(self) -> None:
        """Where scratch space is in memory, the next task's inputs would count against it."""
        self._set("memory.max", "max")

    def has_killed(self) -> bool:
        """Since the last call, and for this cgroup's own limit. When the whole node runs out, only oom_kill rises."""
        events = self._oom_events()
        if events[1] == self._events[1]:
            return False
        before, self._events = self._events, events
        return events[0] > before[0]

    def _set(self, name: str, value: str) -> None:
        if self._settings.get(name) != value:
            with contextlib.suppress(OSError):  # the task is still watched
                _write(self._folder, name, value)
                self._settings[name] = value

    def _oom_events(self) -> tuple[int, int]:
        counts = dict(line.split() for line in text_of(self._folder, "memory.events").splitlines())
        return int(counts.get("oom", 0)), int(counts.get("oom_kill", 0))


def enter_slot_cgroup(pilot: int, proc: str = "/proc/self") -> SlotCgroup | None:
    """None if no cgroup has been delegated."""
    folders = lineage(UNIFIED, proc)
    if folders and os.path.basename(folders[0]) == _PILOT:
        folders = folders[1:]
    with contextlib.suppress(OSError):
        if folders and _is_delegated(folders[0]) and _holds_only(folders[0], pilot):
            # One at a time, or a slot could be moved back by another that had listed it just before.
            lock = os.open(folders[0], os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX)
                return _enter(folders[0])
            finally:
                os.close(lock)
    return None


def _is_delegated(top: str) -> bool:
    """Being allowed to write is not enough, since root always is."""
    if "memory" not in text_of(top, "cgroup.controllers").split():
        return False
    for mark in ("user.delegate", "trusted.delegate"):  # systemd's, for Delegate=yes
        with contextlib.suppress(OSError):
            if os.getxattr(top, mark) == b"1":
                return True
    return os.stat(top).st_uid == os.geteuid() != 0 and os.stat(os.path.dirname(top)).st_uid != os.geteuid()


def _holds_only(top: str, pilot: int) -> bool:
    """If it holds any process but the guardian, the pilot and its slots, it was delegated to that one."""
    own = procfs.process(pilot)
    others = _members(top) - {pilot, own.parent if own else pilot}
    return all(each.parent == pilot for each in filter(None, map(procfs.process, others)))


def _enter(top: str) -> SlotCgroup:
    has_cpu = "cpu" in text_of(top, "cgroup.controllers").split()
    pilots, ours = os.path.join(top, _PILOT), os.path.join(top, f"towline-slot-{os.getpid()}")
    os.makedirs(pilots, exist_ok=True)
    for tries_left in reversed(range(_TRIES)):
        # Only a cgroup without processes can give controllers to its children.
        for pid in _members(top):
            with contextlib.suppress(ProcessLookupError):
                _write(pilots, "cgroup.procs", str(pid))
        try:
            _write(top, "cgroup.subtree_control", "+memory +cpu" if has_cpu else "+memory")
            break
        except OSError as error:
            if error.errno != errno.EBUSY or not tries_left:  # busy: the pilot has forked another slot
                raise
    os.makedirs(ours, exist_ok=True)
    _write(ours, "cgroup.procs", str(os.getpid()))
    return SlotCgroup(ours, limits_cores=has_cpu)


def _members(folder: str) -> set[int]:
    return set(map(int, text_of(folder, "cgroup.procs").split()))


def _write(folder: str, name: str, value: str) -> None:
    with open(os.path.join(folder, name), "wb", buffering=0) as file:
        file.write(value.encode())
