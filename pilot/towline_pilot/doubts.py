"""Results that may be the work of a batch system's signal, and so are held back for a moment.

Slurm ends a job by signalling its processes one by one, the deepest first. A script whose command has just been
killed may carry on and exit with 0 before the signal reaches the pilot, and would count as done with half its output.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable
from itertools import count


def doubt_seconds(runtime: float) -> float:
    """The pause may idle a core, so it follows the task's length."""
    return min(0.06 + runtime / 50, 1.0)


class Doubts:
    def __init__(self) -> None:
        self._held: list[tuple[float, int, Callable[[bool], None]]] = []
        self._order = count()
        self.signalled = False

    @property
    def next_due(self) -> float:
        return self._held[0][0] if self._held else math.inf

    def hold(self, ended_at: float, runtime: float, then: Callable[[bool], None]) -> None:
        """`then` learns whether the result stands."""
        heapq.heappush(self._held, (ended_at + doubt_seconds(runtime), next(self._order), then))

    def settle(self, now: float) -> None:
        while self.next_due <= now:
            _, _, then = heapq.heappop(self._held)
            then(not self.signalled)
