"""Whether sites can afford to leave room idle. Where they are nearly full, a backlog is never worked off."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from towline_broker.planner.background import Expected
from towline_broker.planner.flexible import Flexible
from towline_broker.planner.loads import Load

# The share of a site that tasks of mixed widths can keep busy.
_PACKED = 0.92
# A backlog is harmless until it takes this share of the time that bundles usually allow.
_HARMLESS = 0.7
_ACCEPTED_RISK = 0.01


def allow_for_surges(members: Sequence[Flexible], groups: Sequence[Flexible], expected: Expected, now: float) -> None:
    """None of them waits if the backlog, with a surge on top, would make work that is yet to come late."""
    lanes = members[0].lanes_by_site()
    backlog, allowed = sum(each.seconds_at(lanes) for each in groups) / members[0].lanes, expected.allowed(lanes)
    if allowed and backlog + _surge(lanes, expected) > _PACKED * _HARMLESS * allowed:
        for each in members:
            each.latest = min(each.latest, now)


def _surge(lanes: Mapping[Load, int], expected: Expected) -> float:
    """In seconds of all the sites. Kingman's bound gives one of x a chance of about exp(-2 * x * spare / variance)."""
    width, rate, variance = sum(lanes.values()), 0.0, 0.0
    for works, period in ((expected.plain, expected.period), (expected.flexible, expected.flexible_period)):
        bundles: defaultdict[int, float] = defaultdict(float)
        for work in works:
            bundles[work.demand.group.bundle] += work.seconds_at(lanes) / width
        rate += sum(bundles.values()) / period
        variance += sum(seconds**2 for seconds in bundles.values()) / period
    return -math.log(_ACCEPTED_RISK) * variance / (2 * (_PACKED - rate)) if rate < _PACKED else math.inf
