"""Old observations count for less, so that a site which is avoided is in time tried again."""

import math
from collections.abc import Iterable

HALF_LIFE = 2 * 86400.0
# By then a thousand observations weigh as much as one.
FORGOTTEN_AFTER = 10 * HALF_LIFE


def weight(at: float, now: float) -> float:
    return 0.0 if now - at > FORGOTTEN_AFTER else math.pow(0.5, max(0.0, now - at) / HALF_LIFE)


def median(weighted: Iterable[tuple[float, float]]) -> float:
    """Of one or more values, each with its weight."""
    ordered = sorted(weighted)
    half = sum(share for _, share in ordered) / 2
    for value, share in ordered:
        half -= share
        if half <= 0:
            return value
    return ordered[-1][0]
