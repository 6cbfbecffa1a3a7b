"""What this process has counted and timed since it started. Like its log, these belong to the whole process."""

import threading
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

Amount = tuple[str, str, int]  # a counter, its label's value, and how many more

TASK_ENDS, LOST_PILOTS = "task ends", "lost pilots"


class Counters:
    def __init__(self) -> None:
        self.pass_on: Callable[[list[Amount]], None] | None = None  # for a worker, which nobody scrapes
        self._totals: Counter[tuple[str, str]] = Counter()
        self._lock = threading.Lock()

    def add(self, amounts: Iterable[Amount]) -> None:
        if self.pass_on:
            self.pass_on(list(amounts))
            return
        with self._lock:
            for name, label, amount in amounts:
                self._totals[name, label] += amount

    def read(self, name: str) -> dict[str, int]:
        with self._lock:
            return {label: total for (each, label), total in self._totals.items() if each == name}


class Histogram:
    """Of durations. Only one thread may add to it."""

    BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)

    def __init__(self) -> None:
        self.counts = [0] * (len(self.BOUNDS) + 1)
        self.seconds = 0.0

    def add_since(self, began: float) -> None:
        seconds = time.monotonic() - began
        self.counts[bisect_left(self.BOUNDS, seconds)] += 1
        self.seconds += seconds

    def stopwatch(self) -> Callable[[Any], None]:
        """It runs from now until it is called, with a future that is done."""
        began = time.monotonic()
        return lambda future: self.add_since(began)


counters, syncs, commits = Counters(), Histogram(), Histogram()
