"""Which of a group's tasks start now, where, and at which clock: those that would cost no less later."""

import math
from dataclasses import dataclass

from towline_broker.planner.fits import Fit, Gear
from towline_broker.planner.flexible import Flexible
from towline_broker.planner.loads import Load
from towline_broker.planner.market import Market
from towline_broker.planner.slots import Slots
from towline_broker.planner.windows import Limit

_STEPS = 8
# Supply that is spare now is lost unless it is used. After this share of a task's run, a later task could have had it.
PERISHES = 0.5
# Among sites that are about as clean, the dearest counts as this much dirtier than a free one.
_PRICE_WEIGHT = 0.01


@dataclass(eq=False)
class Opening:
    """A site, as it fills with one group's tasks."""

    load: Load
    fit: Fit
    step: int  # how many to try next
    count: int = 0
    gear: Gear | None = None
    is_full: bool = False


def choose_starts(group: Flexible, most: int, limit: Limit, market: Market, slots: Slots) -> list[Opening]:
    """Up to `most` lanes within the limit, the cheapest first. They are entered in the loads."""
    openings = [Opening(load, fit, math.ceil(min(most, fit.lanes) / _STEPS)) for load, fit in group.fits.items()]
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
    return openings


def _next_step(
    group: Flexible, opening: Opening, most: int, limit: Limit, market: Market, slots: Slots
) -> tuple[float, Gear] | None:
    room = int((1 - opening.load.taken[0]) * opening.fit.lanes + 1e-6)
    opening.step = max(0, min(opening.step, most, room or 1))
    while opening.step:
        quote = _quote(group, opening, market, slots)
        if quote[0] <= limit.given(market.dearest_left((opening.step - 1) * market.work_of(group))):
            opening.is_full = room < 1
            if not opening.is_full:
                return quote
        opening.step //= 2
    return None


def _quote(group: Flexible, opening: Opening, market: Market, slots: Slots) -> tuple[float, Gear]:
    """The cost of each of the next lanes, and its gear. A slower one draws less, but keeps the lane for longer."""
    load, fit, typical = opening.load, opening.fit, market.fits[opening.load]
    gears = [opening.gear] if opening.gear else group.safe_gears(fit, slots.now)
    watts, shadows, rents = opening.step * gears[0].watts, market.carbon[load], market.rent[load]
    carbon = rent = 0.0
    for slot, share in slots.shares(load.opens, load.opens + group.runtime / gears[0].speed):
        own = load.carbon_of(slot, watts)
        wanted = min(1.0, max(0.0, slots.times[slot] - load.opens) / (PERISHES * group.runtime))
        carbon += share * (own + wanted * max(0.0, shadows[slot] - own))
        rent += share * rents[slot]
    # In the market's terms, which are those of its typical group.
    scale = typical.watts / fit.watts
    return min(((carbon * gear.watts * scale + rent) / gear.speed, gear) for gear in gears)
