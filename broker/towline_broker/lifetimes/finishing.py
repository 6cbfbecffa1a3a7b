"""When some tasks would end on a given supply of lanes, and which tries add nothing to that.

This compares placements, by averages. The time that users are shown comes from `finish.course`.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

# Waste is saved only where the end moves by less than this share of the time left, plus this share of the longest
# task. A bundle that is placed blindly loses more than that at its end, when its last tasks are cut off.
_SLACK_OF_ALL, _SLACK_OF_TASK = 0.02, 0.5
_FARTHEST = 365 * 86400.0
_PRECISION = 1.01
# Lanes that lose less than this run whole tasks in step. On others only the average can be told.
_RELIABLE = 0.8


class Batch(NamedTuple):
    """Tasks of about one length."""

    runtime: float
    exposure: float
    tasks: float


class Supply(NamedTuple):
    """Alike lanes. Its times are in seconds from now, and it has a share and a chance for each batch."""

    lanes: float
    start: float
    end: float
    staging: float  # before its first task can start
    is_steady: bool
    shares: tuple[float, ...]  # of its time that goes to work which is kept
    chances: tuple[float, ...]


class Projection:
    """Lanes that are not steady take the shortest tasks, and steady ones the longest. Batches come shortest first."""

    def __init__(self, batches: Sequence[Batch], supplies: Sequence[Supply], earliest: float = 0.0) -> None:
        self._batches, self._earliest = batches, earliest
        self._steady = [supply for supply in supplies if supply.is_steady]
        self._risky = [supply for supply in supplies if not supply.is_steady]

    def finish_in(self, least_chance: float = 0.0) -> float:
        """If lanes that are not steady make no try at longer odds."""
        early, late = max(self._earliest, 1e-3), _FARTHEST
        if not self._is_done_by(late, least_chance):
            return math.inf
        while late > early * _PRECISION:
            middle = math.sqrt(early * late)
            early, late = (early, middle) if self._is_done_by(middle, least_chance) else (middle, late)
        return late

    def least_chance(self) -> float:
        """The highest that can be insisted on with no real loss of time."""
        if not self._risky or math.isinf(soonest := self.finish_in()):
            return 0.0
        longest = max(batch.exposure for batch in self._batches)
        allowed = soonest * (1 + _SLACK_OF_ALL) + _SLACK_OF_TASK * min(longest, soonest / 4)
        chances = sorted({chance for supply in self._risky for chance in supply.chances})
        # Halfway between, since pilots age before this is next worked out.
        bars = [0.0, *((lower + higher) / 2 for lower, higher in pairwise(chances)), math.inf]
        return bars[max(0, bisect_left(bars, True, key=lambda bar: not self._is_done_by(allowed, bar)) - 1)]

    def _is_done_by(self, horizon: float, least_chance: float) -> bool:
        left = [batch.tasks for batch in self._batches]
        for supply in self._risky:
            self._try_shortest(supply, left, horizon, least_chance)
        for supply in self._steady:
            self._run_longest(supply, left, horizon)
        return sum(left) < 0.5

    def _try_shortest(self, supply: Supply, left: list[float], horizon: float, least_chance: float) -> None:
        at = supply.start
        for number, batch in enumerate(self._batches):
            # What is cut off must still have the time to run elsewhere.
            closes = horizon - batch.exposure * (1 - supply.chances[number])
            is_in_time = supply.start + supply.staging + batch.runtime <= closes
            if is_in_time and supply.chances[number] >= least_chance and left[number] and supply.shares[number]:
                pace = supply.lanes * supply.shares[number] / batch.runtime
                done = min(left[number], pace * max(0.0, min(closes, supply.end) - at))
                left[number] -= done
                at += done / pace

    def _run_longest(self, supply: Supply, left: list[float], horizon: float) -> None:
        seconds = min(horizon, supply.end) - supply.start
        for number in reversed(range(len(left))):
            runtime, share = self._batches[number].runtime, supply.shares[number]
            if left[number] and share and supply.start + supply.staging + runtime <= horizon:
                runs = max(0.0, seconds) * share / runtime
                done = min(left[number], supply.lanes * (math.floor(runs + 1e-6) if share > _RELIABLE else runs))
                left[number] -= done
                seconds -= done * runtime / share / supply.lanes
