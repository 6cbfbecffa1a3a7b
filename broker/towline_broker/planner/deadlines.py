"""How long each flexible group can safely wait. Everything here errs towards starting early."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from towline_broker.planner.fits import Fit, Fits
from towline_broker.planner.flexible import Flexible, Work, likely_runtime
from towline_broker.planner.loads import Load
from towline_broker.planner.outlook import Outlook
from towline_broker.planner.slots import Curve, Slots
from towline_broker.scheduling.demand import Demand, Queue

# One task may take this many times as long as expected, and a great many together this many.
_ONE_OVERRUN, _MANY_OVERRUN = 1.6, 1.2
# Of the time from submission to deadline: what is always kept in hand, and what may be waited if run times are unknown.
_IN_HAND, _BLIND_WAIT = 0.03, 0.5
_LEAST_IN_HAND = 15.0
# Until a site's queue wait has been learned, this share is kept in hand instead, up to so many seconds.
_FOR_UNKNOWN_QUEUE, _MOST_FOR_UNKNOWN_QUEUE = 0.2, 3600.0
_QUEUE_WAITS = 2.0
# The share of a usual task's time that a crowded site takes to free a lane of the usual width.
_DRAIN = 0.4
_LEAST_CHANCE = 0.2


class Crowd(NamedTuple):
    """All the work at some sites, and its run times and lanes, each weighted by that work."""

    seconds: float
    runtimes: float
    lanes: float


def crowd_around(group: Flexible, works: Sequence[Work]) -> Crowd:
    others = (work for work in works if work.demand is not group.demand)
    sharing = [group, *(work for work in others if not work.fits.keys().isdisjoint(group.fits))]
    runtimes = sum(work.seconds * work.runtime for work in sharing)
    return Crowd(sum(work.seconds for work in sharing), runtimes, sum(work.seconds * work.lanes for work in sharing))


def due_times(queue: Queue, outlook: Outlook, fits: Fits) -> dict[Demand, float]:
    """Of the flexible groups that have ready tasks."""
    for_dependants = _due_for_dependants(outlook, fits)
    return {
        demand: min(demand.group.needs.finish_by, for_dependants.get(demand.group.bundle, math.inf))
        for demand in queue.demands
        if demand.ready and demand.group.needs.optimize and demand.group.needs.finish_by
    }


def _due_for_dependants(outlook: Outlook, fits: Fits) -> dict[int, float]:
    """By bundle: when it must end for those that wait for it, and for theirs in turn, to meet their own deadlines."""
    due: dict[int, float] = {}
    wait = max((site.queue_wait for site in outlook.sites), default=0.0)
    for parent in sorted(outlook.dependants, reverse=True):  # a bundle can wait only for older ones
        for child in outlook.dependants[parent]:
            group = child.group
            end = min(group.needs.finish_by or math.inf, due.get(group.bundle, math.inf))
            if end == math.inf:
                continue
            lanes = sum(fit.lanes for site in outlook.sites if (fit := fits.at(site, group)))
            waves = math.ceil(child.ready / max(1, min(lanes, group.needs.max_materialize or lanes)))
            needed = _QUEUE_WAITS * wait + (_ONE_OVERRUN + _MANY_OVERRUN * (waves - 1)) * likely_runtime(child)
            if child.runtime is None:
                needed = max(needed, (1 - _BLIND_WAIT) * (end - group.submitted))
            due[parent] = min(due.get(parent, math.inf), end - needed)
    return due


def at_once(demand: Demand, queue: Queue) -> int:
    """How many of its tasks its caps would let run together, if nothing else were under them."""
    return int(min([demand.ready, *(queue.limit(demand, cap) / amount + 1e-9 for cap, amount in demand.caps.items())]))


def proven_lanes(fits: Mapping[Load, Fit]) -> int:
    """A small or busy cluster never starts all that it may be asked for."""
    lanes = 0
    for load, fit in fits.items():
        most = load.site.spec.max_allocations
        lanes += fit.lanes * min(load.site.proven_allocations or most, most) // most
    return lanes


def set_last_start(group: Flexible, due: float, crowd: Crowd, now: float) -> None:
    """Its last task may run long, and before that wait for an allocation, and for others to leave it room."""
    demand, allowed = group.demand, max(0.0, due - group.demand.group.submitted)
    wait = max(load.site.queue_wait for load in group.fits)
    longest = max(_ONE_OVERRUN * group.runtime, min(demand.longest, 2 * _ONE_OVERRUN * group.runtime))
    needed = longest * _tries(group) + _staging(group) + _QUEUE_WAITS * wait + _drain(group, crowd, due - now)
    group.last_start = due - needed - _in_hand(group, allowed)
    if demand.runtime is None:
        group.last_start = min(group.last_start, demand.group.submitted + _BLIND_WAIT * allowed)
    group.latest = group.last_start - _MANY_OVERRUN * (group.waves - 1) * group.runtime * _tries(group)


def allow_for_caps(groups: Sequence[Flexible], queue: Queue) -> None:
    """All that is under a shared cap may be ahead of a group, unless that is flexible and due later."""
    starts = {each.demand: each.last_start for each in groups}
    for cap in {cap for each in groups for cap in each.demand.group.needs.concurrency_limits if cap in queue.limits}:
        under = [demand for demand in queue.demands if cap in demand.caps]
        for each in (each for each in groups if cap in each.demand.caps):
            ahead = (d for d in under if d is not each.demand and starts.get(d, 0.0) <= each.last_start)
            used = sum((d.ready + d.lent) * likely_runtime(d) * d.caps[cap] for d in ahead)
            each.latest -= _MANY_OVERRUN * used / max(queue.limits[cap], 1e-9)


def allow_for_others(members: Sequence[Flexible], groups: Sequence[Flexible], slots: Slots) -> None:
    """There must be room, before a group's last start, for its own earlier tasks and for all that is due sooner."""
    lanes = members[0].lanes_by_site()
    free = [sum(n * max(0.0, 1 - load.taken[slot]) for load, n in lanes.items()) for slot in range(len(slots.spans))]
    room, ahead, limits = Curve(slots, free), 0.0, {}
    for each in sorted(groups, key=lambda each: each.last_start):
        work = each.seconds_at(lanes)
        earlier = work * (each.waves - 1) * min(each.lanes, each.at_once) / each.demand.ready
        spare = room.area(max(each.last_start, slots.now)) - _MANY_OVERRUN * (ahead + earlier)
        # A group whose own length presses it says nothing of the room for others.
        if ahead + earlier or spare <= 0:
            limits[each] = room.reaches(spare) if spare > 0 else slots.now
        ahead += work
    for each in members:
        later = (limit for other, limit in limits.items() if other.last_start >= each.last_start)
        each.latest_alone, each.latest = each.latest, min([each.latest, *later])


def _in_hand(group: Flexible, allowed: float) -> float:
    is_known = any(fit.offer.estimate and fit.offer.estimate.wait for fit in group.fits.values())
    for_queue = 0.0 if is_known else min(_FOR_UNKNOWN_QUEUE * allowed, _MOST_FOR_UNKNOWN_QUEUE)
    return max(_LEAST_IN_HAND, _IN_HAND * allowed, for_queue)


def _drain(group: Flexible, crowd: Crowd, left: float) -> float:
    """On crowded sites a task waits for one that runs to end, and a wide one for several."""
    if (seconds := crowd.seconds - group.seconds) <= 1e-9 * crowd.seconds:
        return 0.0
    usual = (crowd.runtimes - group.seconds * group.runtime) / seconds
    usual_lanes = (crowd.lanes - group.seconds * group.lanes) / seconds
    crowding = min(1.0, 2 * seconds / max(left, 1.0))
    return _DRAIN * crowding * usual * (1 + math.log2(max(1.0, usual_lanes / group.lanes)))


def _tries(group: Flexible) -> float:
    """Where pilots die, a task may have to start again."""
    if group.demand.group.needs.checkpoints:
        return 1.0
    estimates = [fit.offer.estimate for fit in group.fits.values() if fit.offer.estimate]
    return 1 / max(_LEAST_CHANCE, min((each.survival.chance(0.0, group.runtime) for each in estimates), default=1.0))


def _staging(group: Flexible) -> float:
    estimates = [fit.offer.estimate for fit in group.fits.values() if fit.offer.estimate]
    return max((each.staging.seconds(group.demand.group.needs.bulky) for each in estimates), default=0.0)
