"""Tiny tasks are lined up in their slots, so that neither a slot nor the pilot waits for the other between two.

A slot that has reported a task always starts the first in its line, so the pilot knows what runs without being told.
It gives up its line, from the front, when it is recalled or when the task that runs turns out to be long.
"""

from __future__ import annotations

import sys
from collections import deque
from typing import Generic, TypeVar

from towline_pilot.holdings import Task

Slot = TypeVar("Slot")

_BRIEF_SECONDS = 0.01
_YOUNG_SECONDS = 0.03
# A whole line must fit its socket, or the pilot and the slot could each wait for the other to read. Only Linux's do.
_LENGTH = 32 if sys.platform == "linux" else 0
LONGEST_ARGUMENTS = 500


class Lines(Generic[Slot]):
    def __init__(self) -> None:
        self._lines: dict[Slot, deque[Task]] = {}  # of the slots whose last task was brief, or that still have one
        self._closed: set[Slot] = set()  # their lines take no more

    @property
    def are_long(self) -> bool:
        """So the pilot may let reports gather."""
        return bool(self._lines) and min(map(len, self._lines.values())) > _LENGTH // 2

    def rooms(self, busy: dict[Slot, Task], now: float) -> list[tuple[Slot, int]]:
        """How many more each may take."""
        return [
            (slot, _LENGTH - len(line))
            for slot, line in self._lines.items()
            if slot not in self._closed and (task := busy.get(slot)) and not task.stopping
            if now - task.since < _YOUNG_SECONDS
        ]

    def add(self, slot: Slot, task: Task) -> None:
        self._lines[slot].append(task)

    def has_line(self, slot: Slot) -> bool:
        return bool(self._lines.get(slot))

    def slot_of(self, task: Task) -> Slot:
        return next(slot for slot, line in self._lines.items() if task in line)

    def close(self, slot: Slot) -> None:
        """Until it is empty."""
        self._closed.add(slot)

    def move_up(self, slot: Slot, runtime: float) -> Task | None:
        """The slot's task has ended after so long. Gives the one that it runs now."""
        if line := self._lines.get(slot):
            if runtime > _BRIEF_SECONDS:
                self._closed.add(slot)
            return line.popleft()
        self.forget(slot)
        if runtime <= _BRIEF_SECONDS:
            self._lines[slot] = deque()
        return None

    def take_back(self, slot: Slot, count: int) -> list[Task]:
        self._closed.add(slot)
        return [self._lines[slot].popleft() for _ in range(count)]

    def forget(self, slot: Slot) -> list[Task]:
        """Gives what was in its line."""
        self._closed.discard(slot)
        return list(self._lines.pop(slot, ()))
