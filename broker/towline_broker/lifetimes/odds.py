"""A task's odds on one pilot, and whether they are worth a try."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from towline_broker.lifetimes.estimates import Estimate
from towline_broker.lifetimes.survival import Survival

# A place is steady if a task's chance there is at least this share of its chance at the best one.
STEADY = 0.8
# A pilot whose age leaves a task only this share of the chance that a new one gives had better make way.
_HOPELESS = 0.25
_RUNS_COUNTED = 4
_NEGLIGIBLE = 1e-6


class Odds(NamedTuple):
    staging: float = 0.0
    chance: float = 1.0  # that the pilot outlives staging and the task, or its next checkpoint
    new_chance: float = 1.0  # the same for a new pilot of its shape


def odds(known: Estimate | None, age: float, cached: Collection[str], bulky: list[str], exposure: float) -> Odds:
    if known is None:
        return Odds()
    staging, chance = known.staging.seconds(bulky, cached), known.survival.chance
    return Odds(staging, chance(age, staging + exposure), chance(0.0, known.staging.seconds(bulky) + exposure))


@dataclass(frozen=True, slots=True)
class Steering:
    """Where one group's tasks are worth a try, in view of all that their bundle could have."""

    runtime: float
    exposure: float  # how much of that a pilot's death can undo
    best_chance: float = 0.0  # on a new pilot of the steadiest shape
    least_chance: float = 0.0  # tries at longer odds would not bring the bundle's end nearer
    most_staging: float = math.inf  # the pilots that have its data would be done before a slower one
    has_choice: bool = False  # between steady places and others

    def allows(self, its: Odds) -> bool:
        return its.chance >= max(self.least_chance, _HOPELESS * its.new_chance) and its.staging <= self.most_staging

    def is_steady(self, its: Odds) -> bool:
        return its.chance >= STEADY * self.best_chance

    def turn(self, its: Odds) -> tuple[bool, float]:
        """Within a bundle a pilot takes the longest task that it is likely to finish, or else the shortest."""
        return (False, -self.runtime) if self.is_steady(its) else (True, self.runtime)


def useful_share(survival: Survival, age: float, staging: float, exposure: float, time_left: float) -> float:
    """Of the rest of a pilot's life, the share that goes to work which is kept."""
    life = survival.mean_left(age, time_left)
    if staging + exposure > time_left or not life:
        return 0.0
    if math.isinf(life):
        return 1.0
    kept, end = 0.0, staging
    for _ in range(_RUNS_COUNTED):
        end += exposure
        if end > time_left or (chance := survival.chance(age, end)) < _NEGLIGIBLE:
            return kept / life
        kept += exposure * chance
    # Of all that it lives beyond that, it loses half a run.
    return (kept + life - survival.mean_left(age, min(end + exposure / 2, time_left))) / life
