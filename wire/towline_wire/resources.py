"""What a task asks for and a pilot has."""

from __future__ import annotations

from typing import NamedTuple


class Resources(NamedTuple):
    cpus: int
    memory: int = 0  # bytes
    disk: int = 0  # bytes
    gpus: int = 0

    def fit_in(self, room: Resources) -> bool:
        """Whether there is room for each resource that is asked for. An overbooked one blocks only its takers."""
        return (
            self.cpus <= room.cpus
            and (not self.memory or self.memory <= room.memory)
            and (not self.disk or self.disk <= room.disk)
            and (not self.gpus or self.gpus <= room.gpus)
        )

    def copies_in(self, room: Resources) -> int:
        return max(0, min(have // need for need, have in zip(self, room) if need))

    def less(self, taken: Resources, copies: int = 1) -> Resources:
        return Resources(
            self.cpus - copies * taken.cpus,
            self.memory - copies * taken.memory,
            self.disk - copies * taken.disk,
            self.gpus - copies * taken.gpus,
        )

    def plus(self, freed: Resources) -> Resources:
        return self.less(freed, -1)
