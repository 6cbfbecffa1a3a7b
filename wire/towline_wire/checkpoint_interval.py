"""How often to save a task's state, from what a checkpoint costs and how soon its pilot may be taken away."""

from __future__ import annotations

import math
from collections.abc import Sequence

USUAL_SECONDS = 3600.0  # where no pilot is known to have died
FIRST_COST_SECONDS = 10.0  # until one has been measured

_LONGEST_SECONDS = 86400.0


def best_interval(cost: float, rate: float) -> float:
    """The work between checkpoints that loses least time, where so many deaths a second strike at random.

    Young's and Daly's formulas approximate this root of -ln(1 - x) - x = cost * rate, in which x is interval * rate.
    """
    if rate <= 0:
        return USUAL_SECONDS
    low, high = 0.0, 1.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if -math.log1p(-middle) - middle < cost * rate else (low, middle)
    return min(high / rate, _LONGEST_SECONDS)


def next_interval(cost: float, risks: Sequence[tuple[float, float]], age: float) -> float:
    """`risks` has the deaths a second from each age of a pilot on. A rise that lies ahead brings the save forward."""
    ends = [*(start for start, _ in risks[1:]), math.inf]
    for (start, rate), end in zip(risks, ends):
        interval = max(best_interval(cost, rate), start - age - cost, cost)
        if age + interval + cost < end:
            return interval
    return USUAL_SECONDS
