"""A flexible group as the planner sees it: how long its tasks take, where they fit, and when they must be done."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from towline_broker.planner.fits import Fit, Fits, Gear
from towline_broker.planner.loads import Load
from towline_broker.scheduling.demand import Demand
from towline_broker.scheduling.pool import Session

# While nothing is known of a task, it is taken to be short, and to take twice as long as it has run so far.
_GUESSED_SECONDS = 1.0
# So many times its expected run time lets a task end, even slowed and running long.
_SURELY_ENOUGH = 2.5


@dataclass(eq=False)
class Work:
    """Tasks of one group, and the sites that could run them."""

    demand: Demand
    runtime: float
    fits: dict[Load, Fit]
    lanes: int = field(init=False)
    seconds: float = field(init=False)  # for which its ready tasks would fill all those sites

    def __post_init__(self) -> None:
        self.lanes = sum([fit.lanes for fit in self.fits.values()])
        self.seconds = self.demand.ready * self.runtime / max(1, self.lanes)

    def lanes_by_site(self) -> dict[Load, int]:
        return {load: fit.lanes for load, fit in self.fits.items()}

    def seconds_at(self, lanes: Mapping[Load, int]) -> float:
        """Its part of the work at sites that have these lanes, in seconds of one lane."""
        return self.seconds * sum(count for load, count in lanes.items() if load in self.fits)


@dataclass(eq=False)
class Flexible(Work):
    at_once: int  # as its caps allow, and as its sites have shown that they can run
    last_start: float = math.inf  # of its last task
    latest_alone: float = math.inf  # the safe start of its first, if it had the sites to itself
    latest: float = math.inf  # the same, behind all that is due sooner

    @property
    def width(self) -> float:
        """The share of an allocation that one of its tasks takes."""
        return sum(load.site.spec.max_allocations for load in self.fits) / self.lanes

    @property
    def waves(self) -> int:
        return math.ceil(self.demand.ready / min(self.lanes, self.at_once))

    def may_start_on(self, pilot: Session, now: float) -> bool:
        """Not near its end, if a task that was cut short there would be too late to start again."""
        is_last_chance = pilot.deadline > self.last_start and not self.demand.group.needs.checkpoints
        needed = min(_SURELY_ENOUGH * self.runtime, pilot.first_time_left / 2) if is_last_chance else 0.0
        return pilot.deadline - now >= needed and pilot.suits(self.demand, now)

    def safe_gears(self, fit: Fit, now: float) -> list[Gear]:
        """Those at which all its work, and what is ahead of it, could run and still end in time."""
        needed = self.last_start - self.latest + 2 * self.runtime
        return [gear for gear in fit.gears if gear.speed >= needed / (needed + max(0.0, self.latest - now))]


def likely_runtime(demand: Demand, elapsed: float = 0.0) -> float:
    """At full clock. `elapsed` is the longest that one of its tasks has been running."""
    if demand.runtime is None:
        return max(_GUESSED_SECONDS, 2 * elapsed)
    if demand.group.needs.expected_runtime is None:
        # The first to end are the quick ones.
        return max(demand.typical, demand.group.needs.outlasted or 0.0, elapsed, 1e-3)
    return max(demand.runtime, demand.typical if demand.samples > 2 else 0.0, 1e-3)


def fits_at(demand: Demand, loads: Iterable[Load], fits: Fits) -> dict[Load, Fit]:
    return {load: fit for load in loads if (fit := fits.at(load.site, demand.group, demand.least_walltime))}


def worth_planning(found: Mapping[Load, Fit]) -> dict[Load, Fit]:
    """Clean power is no reason to start paying for nodes."""
    free = {load: fit for load, fit in found.items() if not load.site.spec.is_paid}
    return {load: fit for load, fit in (free or found).items() if load.is_rated}


def alike(groups: Sequence[Flexible]) -> list[list[Flexible]]:
    """Those that compete for the same nodes, each set with its largest first."""
    sets: dict[object, list[Flexible]] = {}
    for each in sorted(groups, key=lambda each: -each.seconds):
        sets.setdefault(tuple((fit.offer, len(fit.gears) > 1) for fit in each.fits.values()), []).append(each)
    return list(sets.values())
