"""Means over seeds, with their 95% intervals."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean, stdev
from typing import NamedTuple

_CONFIDENCE = 0.95


class Interval(NamedTuple):
    mean: float
    margin: float | None  # to either side; None from a single seed


def mean_of(values: Sequence[float]) -> Interval:
    count = len(values)
    return Interval(fmean(values), _student(count - 1) * stdev(values) / math.sqrt(count) if count > 1 else None)


def ratio_of(above: Sequence[float], below: Sequence[float]) -> Interval | None:
    """Of the means of paired values. A mean of ratios would be ruled by the seeds with a small divisor."""
    if not (divisor := fmean(below)):
        return None
    ratio = fmean(above) / divisor
    margin = mean_of([(top - ratio * bottom) / divisor for top, bottom in zip(above, below, strict=True)]).margin
    return Interval(ratio, margin)


@cache
def _student(freedom: int) -> float:
    """The t that bounds the middle 95% of Student's distribution. Over t's angle, the density is a cosine's power."""
    steps = 20_000
    width = math.pi / 2 / steps
    densities = [math.cos((step + 0.5) * width) ** (freedom - 1) for step in range(steps)]
    wanted, step = _CONFIDENCE * sum(densities), 0
    while wanted > densities[step]:
        wanted, step = wanted - densities[step], step + 1
    return math.sqrt(freedom) * math.tan((step + wanted / densities[step]) * width)
