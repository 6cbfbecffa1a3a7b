"""When some tasks end, on the pilots that a bundle has and those that are on their way. Plain values only."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from towline_broker.lifetimes.estimates import Estimate
from towline_broker.lifetimes.odds import useful_share
from towline_broker.scheduling.matching import Place
from towline_broker.tasks.needs import Needs
from towline_wire.checkpoint_interval import FIRST_COST_SECONDS, best_interval

_FARTHEST_SECONDS = 365 * 86400.0
_HALVINGS = 30
# Where less of the time than this goes to work that is kept, luck decides.
_LEAST_SHARE = 0.1
_UNKNOWN = Estimate()


class Lanes(NamedTuple):
    """Alike ones. Times are in seconds from now."""

    number: float
    free_in: float
    seconds: float  # for each task
    until: float = math.inf

    def done_by(self, horizon: float) -> float:
        return self.number * max(0, math.floor((min(horizon, self.until) - self.free_in) / self.seconds + 1e-9))


def life_left(place: Place, now: float) -> float:
    return (place.offer.estimate or _UNKNOWN).survival.mean_left(place.age(now), place.deadline - now)


def successors(place: Place, needs: Needs, number: float, runtime: float, start: float) -> Iterator[Lanes]:
    """Those of the allocations that follow one another there from `start` on, each of which queues and stages."""
    known, walltime = place.offer.estimate or _UNKNOWN, place.offer.walltime
    wait, staging = known.wait.seconds if known.wait else 0.0, known.staging.seconds(needs.bulky)
    life = known.survival.mean_left(0.0, walltime)
    if place.allocation_id is None or math.isinf(start):
        return
    at_risk = min(runtime, best_interval(FIRST_COST_SECONDS, 1 / life)) if needs.checkpoints else runtime
    share = useful_share(known.survival, 0.0, staging, at_risk, walltime)
    if share < _LEAST_SHARE:
        return
    if not known.survival.is_mortal:
        # The first of them runs whole tasks at full speed, and only a long queue needs more than that one.
        yield Lanes(number, start + wait + staging, runtime, start + wait + walltime)
        start += wait + walltime
    if start < math.inf:
        yield Lanes(number, start + wait, runtime / share * (1 + wait / life))


def time_for(count: float, supply: Sequence[Lanes]) -> float | None:
    """None if they would never have run so many."""

    def suffices(horizon: float) -> bool:
        return sum(lanes.done_by(horizon) for lanes in supply) >= count - 1e-6

    early, late = 0.0, 1.0
    while not suffices(late):
        if late > _FARTHEST_SECONDS:
            return None
        early, late = late, 4 * late
    for _ in range(_HALVINGS):
        middle = (early + late) / 2
        early, late = (early, middle) if suffices(middle) else (middle, late)
    return late
