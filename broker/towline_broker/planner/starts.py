"""Which of a group's tasks start now, where, and at which clock: those that would cost no less later."""

import math
from dataclasses import dataclass

from towline_broker.planner.background import BRIEF_SECONDS
from towline_broker.planner.fits import Fit, Gear
from towline_broker.planner.flexible import Flexible
from towline_broker.planner.loads import Load
from towline_broker.planner.market import Market
from towline_broker.planner.slots import Slots
from towline_broker.planner.windows import Limit

_STEPS = 8
# Supply that is spare now is lost unless it is used. After this share of a task's run, a later task could have had it.
_PERISHES = 0.3
# Among sites that are about as clean, the dearest counts as this much dirtier than a free one.
_PRICE_WEIGHT = 0.01


@dataclass(eq=False)
class Opening:
    """A site, as it fills with one group's tasks."""

    load: Load
    fit: Fit
    room: int
    step: int  # how many to try next
    count: int = 0
    gear: Gear | None = None
    is_full: bool = False  # more would be worth starting


def choose_starts(group: Flexible, most: int, limit: Limit, market: Market, slots: Slots) -> list[Opening]:
    """Up to `most` lanes within the limit, the cheapest first. They are entered in the loads."""
    openings = [
        Opening(load, fit, _room(group, load, slots.now), math.ceil(min(most, fit.lanes) / _STEPS))
        for load, fit in group.fits.items()
    ]
    dearest = max(load.price for load in group.fits) or 1.0
    while most:
        quotes = [(quote, each) for each in openings if (quote := _next_step(group, each, most, limit, market, slots))]
        if not quotes:
            break
        (cost, gear), best = min(quotes, key=lambda q: q[0][0] * (1 + _PRICE_WEIGHT * q[1].load.price / dearest))
        load, step = best.load, best.step
        load.occupy(step / best.fit.lanes, step * gear.watts, slots.now, load.opens + group.runtime / gear.speed)
        market.take(cost + limit.trivial, step * market.work_of(group))
        best.count, best.gear, most = best.count + step, gear, most - step
    # Draining leaves room idle, so it is only for a group with less than a run time of slack.
    if group.latest_alone - slots.now < group.runtime:
        for each in [each for each in openings if each.is_full and not each.load.is_awaited][:most]:
            _stand_in_line(group, each, market, slots)
    return openings


def _stand_in_line(group: Flexible, opening: Opening, market: Market, slots: Slots) -> None:
    """Leave for one task more than fits makes pilots drain for it. Otherwise narrow tasks would fill every gap."""
    opening.step, opening.load.is_awaited = 1, True
    opening.count, opening.gear = opening.count + 1, _quote(group, opening, market, slots)[1]
    opening.load.occupy(1 / opening.fit.lanes, 0.0, slots.now, slots.now)


def _room(group: Flexible, load: Load, now: float) -> int:
    fit = group.fits[load]
    room = int((1 - load.taken[0]) * fit.lanes + 1e-6)
    if room < 1 or group.runtime < BRIEF_SECONDS:
        return room
    return min(room, load.packing.room_for(group.demand, fit, now))


def _next_step(
    group: Flexible, opening: Opening, most: int, limit: Limit, market: Market, slots: Slots
) -> tuple[float, Gear] | None:
    room = max(0, opening.room - opening.count)
    opening.step = min(opening.step, most, room or 1)
    while opening.step:
        quote = _quote(group, opening, market, slots)
        if quote[0] <= limit.given(market.dearest_left((opening.step - 1) * market.work_of(group))):
            if room:
                return quote
            opening.is_full = True
        opening.step //= 2
    return None


def _quote(group: Flexible, opening: Opening, market: Market, slots: Slots) -> tuple[float, Gear]:
    """The cost of each of the next lanes, and its gear. A slower one draws less, but keeps the lane for longer.

    So the lane's rent chooses the gear. It is no part of the cost, since a lane that is left empty serves nobody.
    """
    load, fit = opening.load, opening.fit
    gears = [opening.gear] if opening.gear else group.safe_gears(fit, slots.now)
    watts, shadows, rents = opening.step * gears[0].watts, market.carbon[load], market.rent[load]
    carbon = rent = 0.0
    for slot, share in slots.shares(load.opens, load.opens + group.runtime / gears[0].speed):
        own = load.carbon_of(slot, watts)
        wanted = min(1.0, max(0.0, slots.times[slot] - load.opens) / (_PERISHES * group.runtime))
        carbon += share * (own + wanted * max(0.0, shadows[slot] - own))
        rent += share * rents[slot]
    scale = market.fits[load].watts / fit.watts  # into the terms of the market's typical group
    gear = min(gears, key=lambda gear: (carbon * gear.watts * scale + rent) / gear.speed)
    return carbon * gear.watts * scale / gear.speed, gear
