"""Enter in the loads what the plan cannot move: tasks that run, plain ones that wait, and plain ones yet to come."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from towline_broker.planner.fits import Fits
from towline_broker.planner.flexible import Work, fits_at, likely_runtime
from towline_broker.planner.loads import Load
from towline_broker.planner.outlook import Outlook
from towline_broker.planner.slots import Slots
from towline_broker.scheduling.demand import Queue

# Tasks that are shorter than this come and go between two plans, so each plan deals out their lanes afresh.
BRIEF_SECONDS = 30.0
# A task that is due to end is given this share of its time again.
_OVERDUE = 0.15
# A burst of submissions to a new broker is no rate to go by.
_LEAST_MEMORY = 6 * 3600.0
_MOST_EXPECTED = 0.9
# The odds that a bundle is the last of its campaign.
_STOPS = 0.02


@dataclass(frozen=True)
class Expected:
    """What came lately, and so is taken to come again in every `period`."""

    plain: list[Work]
    flexible: list[Work]
    period: float
    flexible_period: float  # longer once such work has stopped coming

    def allowed(self, lanes: Mapping[Load, int]) -> float:
        """The mean time from submission to deadline of the flexible work at these sites."""
        coming = [(work.seconds_at(lanes), work.demand.group) for work in self.flexible]
        total = sum(work * ((group.needs.finish_by or 0.0) - group.submitted) for work, group in coming)
        return total / sum(work for work, _ in coming) if total > 0 else 0.0


def expect(outlook: Outlook, loads: Sequence[Load], fits: Fits, now: float) -> Expected:
    """Without the largest bundle, which may well be one of a kind."""
    found = [Work(demand, likely_runtime(demand), fits_at(demand, loads, fits)) for demand in outlook.recent]
    found = [work for work in found if work.fits]
    largest = max(found, key=lambda work: work.seconds).demand.group.bundle if found else None
    usual = [work for work in found if work.demand.group.bundle != largest]
    plain = [work for work in usual if not work.demand.group.needs.optimize]
    flexible = [work for work in usual if work.demand.group.needs.optimize]
    age = now - min((work.demand.group.submitted for work in found), default=now)
    period = max(min(outlook.remembered, age), _LEAST_MEMORY)
    return Expected(plain, flexible, period, period / _persistence(found, period, now))


def _persistence(lately: Sequence[Work], period: float, now: float) -> float:
    """How likely it is that work still comes as it did, after the lull since the last of it."""
    moments = {work.demand.group.submitted for work in lately}
    missed = len(moments) * (now - max(moments, default=now)) / period
    return max(1e-6, 1 / (1 + _STOPS * math.exp(min(missed, 50.0))))


def longest_running(outlook: Outlook, now: float) -> dict[int, float]:
    """By group, in seconds at full clock."""
    longest: dict[int, float] = {}
    for each in (each for site in outlook.sites for each in site.running):
        longest[each.group.id] = max(longest.get(each.group.id, 0.0), (now - each.started) * each.speed)
    return longest


def enter_running(load: Load, queue: Queue, fits: Fits, runtimes: Mapping[int, float], now: float) -> None:
    """`runtimes` has those of the groups that are being planned."""
    for each in load.site.running:
        demand, fit = queue.by_group.get(each.group.id), fits.at(load.site, each.group)
        if demand and fit and runtimes.get(each.group.id, BRIEF_SECONDS) >= BRIEF_SECONDS:
            seconds = likely_runtime(demand, (now - each.started) * each.speed) / each.speed
            end = max(each.started + seconds, now + _OVERDUE * max(seconds, now - each.started))
            watts = next(gear.watts for gear in fit.gears if gear.speed >= min(each.speed, 1.0) - 1e-9)
            load.occupy(each.count / fit.lanes, each.count * watts, now, end)
            load.hold_idle(-each.count * fit.idle_watts * bool(each.allocation_ids), end)
            load.packing.keep(each.allocation_ids, fit, end)
    for end, idle_watts in load.packing.idle_watts_by_end().items():
        load.hold_idle(idle_watts, end)


def enter_waiting(works: Iterable[Work], queue: Queue) -> None:
    """These start wherever there is room, and the rest of them wherever room comes free."""
    totals: defaultdict[Load, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for work in works:
        ready, at_once = work.demand.ready, max(1, queue.available(work.demand))
        free = {load: max(0.0, 1 - load.taken[0]) * fit.lanes for load, fit in work.fits.items()}
        at_first = min(1.0, sum(free.values()) / ready)
        for load, fit in work.fits.items():
            part = (free[load] / sum(free.values()) * at_first if at_first else 0.0) / fit.lanes
            part += (1 - at_first) / work.lanes
            totals[load][0] += (seconds := part * ready * work.runtime)
            totals[load][1] += part * at_once
            totals[load][2] += seconds * fit.lanes * fit.watts
    for load, (seconds, width, joules) in totals.items():
        if seconds:
            load.pour(seconds, width, joules / seconds)


def enter_expected(load: Load, expected: Expected, slots: Slots) -> None:
    """It builds up over the time that its tasks take."""
    here = [work for work in expected.plain if load in work.fits]
    if seconds := sum(work.seconds for work in here):
        watts = sum(work.seconds * work.fits[load].lanes * work.fits[load].watts for work in here) / seconds
        runtime = sum(work.seconds * work.runtime for work in here) / seconds
        share = min(_MOST_EXPECTED, seconds / expected.period)
        for slot, (start, _) in enumerate(slots.spans):
            load.add(slot, share * min(1.0, (start - slots.now) / runtime), watts)
