"""Decide for one group, and put that in the terms that granting, provisioning and `why` use."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

from towline_broker.planner.background import BRIEF_SECONDS
from towline_broker.planner.flexible import Flexible
from towline_broker.planner.loads import Load
from towline_broker.planner.market import Market
from towline_broker.planner.slots import Slots
from towline_broker.planner.starts import Opening, choose_starts
from towline_broker.planner.windows import Limit, Window, look_ahead
from towline_broker.scheduling.demand import Queue
from towline_broker.scheduling.plan import Start, Timing, Wait

# Of a larger group whose run time is unknown, one task runs at once to find it out.
_MOST_UNPROBED = 20
_ANY_COST = Limit(math.inf, math.inf, 0.0)


def time_group(group: Flexible, sites: Iterable[Load], market: Market, queue: Queue, slots: Slots) -> Timing:
    """`sites` are all that could run it, planned or not."""
    demand, is_brief = group.demand, group.runtime < BRIEF_SECONDS
    running = {load: sum(each.count for each in load.site.running if each.group == demand.group) for load in group.fits}
    limit, window = look_ahead(group, market, slots)
    # Behind a backlog it takes any room, but in its turn. Let go, it would pass newer work, plain or more urgent.
    is_behind = group.latest <= slots.now
    if is_behind:
        limit, window = _ANY_COST, Window(slots.times[1], next(iter(group.fits)))
    most = queue.available(demand) + (sum(running.values()) if is_brief else 0)
    openings = choose_starts(group, most, limit, market, slots)
    kept = 0 if is_brief and any(each.count for each in openings) else demand.ready - sum(o.count for o in openings)
    if kept == demand.ready > _MOST_UNPROBED and demand.runtime is None and not demand.lent:
        openings = choose_starts(group, 1, _ANY_COST, market, slots)
        kept -= sum(each.count for each in openings)
    closed = group.fits if is_behind else [load for load in sites if load.is_rated or load.site.spec.is_paid]
    starts: dict[str, Start | None] = {load.name: None for load in closed}
    for each in openings:
        if each.gear:
            lanes = each.count + (0 if is_brief else running[each.load])
            new_lanes = max(0, lanes - running[each.load])
            spared = each.places.spared if each.places and each.count <= each.room else frozenset()
            starts[each.load.name] = Start(lanes, new_lanes, each.gear.speed, _not_before(each, slots), spared)
    window = window or Window(group.latest, next(iter(group.fits)))
    lapses = group.latest_alone if is_behind else group.latest
    return Timing(kept, starts, lapses, _wait(group, window, lapses, openings, slots) if kept else None)


def _not_before(opening: Opening, slots: Slots) -> float:
    """An allocation is asked for ahead of a clean window, and its pilot may be early."""
    load, watts = opening.load, opening.fit.watts
    slot = slots.index(load.opens)
    is_cleaner = load.carbon_of(slot, watts) < load.carbon_of(0, watts)
    return slots.times[slot] if is_cleaner else 0.0


def _wait(group: Flexible, window: Window, lapses: float, openings: Sequence[Opening], slots: Slots) -> Wait:
    def carbon(load: Load, start: float) -> float:
        shares, watts = slots.shares(start, start + group.runtime), group.fits[load].watts
        return sum(share * load.carbon_of(slot, watts, load.forecast_grid) for slot, share in shares)

    carbon_now, carbon_then = min(carbon(load, load.opens) for load in group.fits), carbon(window.load, window.start)
    cause: Literal["carbon", "supply", "room"] = "carbon"
    if any(each.is_full for each in openings):
        cause = "room"
    elif any(load.supply[0] >= fit.watts > load.spare[0] for load, fit in group.fits.items()):
        cause = "supply"
    until = min(window.start, lapses)
    last_start = min(until + (group.waves - 1) * group.runtime, group.last_start)
    return Wait(until, window.load.name, cause, carbon_now, carbon_then, last_start)
