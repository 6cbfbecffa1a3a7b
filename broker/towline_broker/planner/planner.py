"""Make a plan for the flexible groups of a queue.

Deadlines come first: a group whose safe start has come is let go. The rest are priced against each other and against
the work to be expected, and then each, the most urgent first, starts the tasks that would cost no less later.
"""

import math
from collections.abc import Sequence

from towline_broker.planner import background, deadlines
from towline_broker.planner.fits import Fits
from towline_broker.planner.flexible import Flexible, Work, alike, fits_at, likely_runtime, worth_planning
from towline_broker.planner.loads import Load, forecast_of
from towline_broker.planner.market import Market
from towline_broker.planner.outlook import Outlook
from towline_broker.planner.slots import Slots
from towline_broker.planner.timings import time_group
from towline_broker.planner.windows import has_much_to_gain
from towline_broker.scheduling.demand import Queue
from towline_broker.scheduling.plan import Plan, Timing

_LONGEST_REVIEW = 600.0


def make_plan(queue: Queue, outlook: Outlook, now: float) -> Plan:
    """Changes nothing. `queue.follow` puts the plan into effect."""
    forecasts = [forecast for site in outlook.sites if (forecast := forecast_of(site, now))]
    wanting = [d for d in queue.demands if d.ready and d.group.needs.optimize and d.group.needs.finish_by]
    if not (wanting and forecasts):
        return Plan(review_at=now + _LONGEST_REVIEW)
    fits = Fits(outlook.sites, now)
    for_dependants = deadlines.due_times(outlook, fits, now)
    due = {d: min(d.group.needs.finish_by or now, for_dependants.get(d.group.bundle, math.inf)) for d in wanting}
    slots = Slots(now, [time for time in due.values() if time > now] or [now], forecasts)
    loads = [Load(site, slots) for site in outlook.sites]
    elapsed = background.longest_running(outlook, now)
    works = [
        Work(demand, likely_runtime(demand, elapsed.get(demand.group.id, 0.0)), fits_at(demand, loads, fits))
        for demand in queue.demands
        if demand.ready and queue.could_ever_lend(demand)
    ]
    works = [work for work in works if work.fits]
    groups = [group for work in works if work.demand in due and (group := _as_flexible(work, queue, now))]
    expected = background.expect(outlook, loads, fits)
    rivals = [*works, *expected.plain, *expected.flexible]
    for group in groups:
        deadlines.set_last_start(group, due[group.demand], rivals, now)
    deadlines.allow_for_caps(groups, queue)
    pressed = {group.demand for group in groups if group.latest <= now}
    groups = [group for group in groups if group.latest > now and has_much_to_gain(group, slots)]

    runtimes = {group.demand.group.id: group.runtime for group in groups}
    for load in loads:
        background.enter_running(load, queue, fits, runtimes, now)
    background.enter_waiting((work for work in works if work.demand.group.id not in runtimes), queue)
    for load in loads:
        background.enter_expected(load, expected, slots)
    for members in alike(groups):
        deadlines.allow_for_others(members, groups, slots)
    crowded_out = {group.demand for group in groups if group.latest <= now}
    background.enter_waiting((work for work in works if work.demand in crowded_out), queue)
    groups = [group for group in groups if group.latest > now]

    markets = {}
    for members in alike(groups):
        markets |= dict.fromkeys(members, Market(members[0], groups, expected, slots))
    everywhere = {work.demand: work.fits for work in works}
    timings = {
        group.demand.group.id: time_group(group, everywhere[group.demand], markets[group], queue, slots)
        for group in sorted(groups, key=lambda group: (group.latest, group.last_start))
    }
    ids = frozenset(demand.group.id for demand in pressed | crowded_out)
    return Plan(timings, ids, _review_at(list(timings.values()), loads, slots))


def _as_flexible(work: Work, queue: Queue, now: float) -> Flexible | None:
    """None unless a site that it would use has a forecast."""
    fits = worth_planning(work.fits)
    if not any(forecast_of(load.site, now) for load in fits):
        return None
    if work.demand.runtime is None:
        fits = {load: fit._replace(gears=fit.gears[-1:]) for load, fit in fits.items()}
    return Flexible(work.demand, work.runtime, fits, deadlines.at_once(work.demand, queue))


def _review_at(timings: Sequence[Timing], loads: Sequence[Load], slots: Slots) -> float:
    now = slots.now
    changes = [time - lead for time in slots.times for lead in {0.0, *(load.opens - now for load in loads)}]
    moments = [*changes, *(timing.lapses for timing in timings), now + _LONGEST_REVIEW]
    return min(moment for moment in moments if moment > now)
