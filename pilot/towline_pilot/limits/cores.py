"""Confine a task that uses more cores than it asked for. Others stay unbound, so the kernel spreads them best."""

from __future__ import annotations

import contextlib
import os
import socket
from itertools import product

from towline_pilot.limits import procfs
from towline_pilot.limits.procfs import Process

_WINDOW_SECONDS = 0.2
_WINDOWS_OVER = 2  # a process that is found late brings all its time into one window
_MOST_TASKS_PER_CORE = 64


class CoreFence:
    def __init__(self, cpus: int, now: float) -> None:
        self._cpus = cpus
        self._window = (now, 0.0)
        self._windows_over = 0
        self._claims: dict[int, socket.socket] = {}

    def tend(self, processes: list[Process], now: float) -> None:
        began, used_before = self._window
        if now - began < _WINDOW_SECONDS:
            return
        used = sum(each.cpu_time for each in processes)
        self._window = (now, used)
        is_over = (used - used_before) / (now - began) > 1.05 * self._cpus + 0.2
        self._windows_over = self._windows_over + 1 if is_over else 0
        if self._windows_over >= _WINDOWS_OVER:
            self._confine(processes)

    def release(self) -> None:
        while self._claims:
            self._claims.popitem()[1].close()

    def _confine(self, processes: list[Process]) -> None:
        self._claims = self._claims or claim_cores(self._cpus, sorted(os.sched_getaffinity(0)))
        if len(self._claims) == self._cpus:
            for thread in (thread for each in processes for thread in procfs.threads(each.pid)):
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(thread, self._claims)


def claim_cores(count: int, cores: list[int]) -> dict[int, socket.socket]:
    """The cores that have the fewest claims on this machine. Closing a socket gives its core up.

    A claim is the name of an abstract socket, on which nothing listens. Every pilot sees it, whoever runs it, and it
    ends with its process.
    """
    # Pilots in separate network namespaces cannot see each other's claims, so all start at different cores.
    first = int.from_bytes(os.urandom(2), "big") % len(cores)
    claims: dict[int, socket.socket] = {}
    for level, core in product(range(_MOST_TASKS_PER_CORE), cores[first:] + cores[:first]):
        if len(claims) == min(count, len(cores)):
            break
        if core not in claims and (claim := _bound(f"\0towline-core-{core}-{level}")):
            claims[core] = claim
    return claims


def _bound(name: str) -> socket.socket | None:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as claim:
        claim.bind(name)
        return claim.dup()
    return None
