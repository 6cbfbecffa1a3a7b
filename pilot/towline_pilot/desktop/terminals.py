"""How long ago people last typed in their terminals, local or over SSH."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_CONSOLE_MAJOR = 4
_CONSOLES = range(1, 64)
_PSEUDO_TERMINAL_MAJOR = 136


class _Process(NamedTuple):
    name: bytes
    parent: int
    terminal: int


def idle_times(devices: Iterable[str]) -> list[float]:
    times = []
    for device in devices:
        with contextlib.suppress(OSError):
            status = os.stat(device)
            # The two are equal in a terminal that some program opened, and that has never had any input.
            if status.st_atime_ns != status.st_ctime_ns:
                times.append(time.time() - status.st_atime)
    return times


def linux_terminals() -> set[str]:
    """Those that control a process, apart from login prompts and our own tasks. Not all are in utmp."""
    processes = dict(_processes())
    numbers = {
        process.terminal
        for pid, process in processes.items()
        if process.terminal and not process.name.endswith(b"getty") and not _is_ours(pid, processes)
    }
    consoles = {f"/dev/tty{os.minor(n)}" for n in numbers if os.major(n) == _CONSOLE_MAJOR and os.minor(n) in _CONSOLES}
    return consoles | {f"/dev/pts/{os.minor(n)}" for n in numbers if os.major(n) == _PSEUDO_TERMINAL_MAJOR}


def _processes() -> Iterator[tuple[int, _Process]]:
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb") as file:
            name, _, rest = file.read().rpartition(b")")
            _, parent, _, _, terminal = rest.split()[:5]
            yield int(pid), _Process(name, int(parent), int(terminal) & 0xFFFFFFFF)


def _is_ours(pid: int, processes: dict[int, _Process]) -> bool:
    seen = set()
    while pid in processes and pid not in seen:
        seen.add(pid)
        pid = processes[pid].parent
    return os.getpid() in seen
