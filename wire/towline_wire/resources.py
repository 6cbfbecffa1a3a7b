"""What a task asks for and a pilot has."""

from __future__ import annotations

from typing import NamedTuple

# Ten tenths, or six sixths, must make one GPU, whatever floats make of them.
GPU_SLACK = 1e-6


class Resources(NamedTuple):
    cpus: int
    memory: int = 0  # bytes
    disk: int = 0  # bytes
    gpus: float = 0  # an int, unless it holds a fraction of one

    def fit_in(self, room: Resources) -> bool:
        """Whether there is room for each resource that is asked for. An overbooked one blocks only its takers."""
        return (
            self.cpus <= room.cpus
            and (not self.memory or self.memory <= room.memory)
            and (not self.disk or self.disk <= room.disk)
            and (not self.gpus or self.gpus <= room.gpus + GPU_SLACK)
        )

    def copies_in(self, room: Resources) -> int:
        amounts = (room.cpus, room.memory, room.disk, room.gpus + GPU_SLACK)
        return max(0, int(min(have // need for need, have in zip(self, amounts) if need)))

    def less(self, taken: Resources, copies: int = 1) -> Resources:
        return Resources(
            self.cpus - copies * taken.cpus,
            self.memory - copies * taken.memory,
            self.disk - copies * taken.disk,
            whole_if_near(self.gpus - copies * taken.gpus) if taken.gpus else self.gpus,
        )

    def plus(self, freed: Resources) -> Resources:
        return self.less(freed, -1)


def whole_if_near(gpus: float) -> float:
    return round(gpus) if abs(gpus - round(gpus)) < GPU_SLACK else gpus
