"""Which of a group's tasks start now, where, and at which clock: those that would cost no less later."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from towline_broker.planner.background import BRIEF_SECONDS
from towline_broker.planner.fits import Fit, Gear
from towline_broker.planner.flexible import Flexible
from towline_broker.planner.loads import Load
from towline_broker.planner.market import Market
from towline_broker.planner.packing import Places
from towline_broker.planner.quotes import Batch, Quote, Quotes
from towline_broker.planner.slots import Slots
from towline_broker.planner.windows import Limit

_STEPS = 8
# Among sites that are about as clean, the dearest counts as this much dirtier than a free one.
_PRICE_WEIGHT = 0.01


@dataclass(eq=False)
class Opening:
    """A site, as it fills with one group's tasks."""

    load: Load
    fit: Fit
    quotes: Quotes
    places: Places | None  # None for tasks too brief to hold an allocation, or if there is no room
    room: int
    step: int  # the fewest to try next, unless so many are too dear
    count: int = 0
    gear: Gear | None = None
    is_full: bool = False  # more would be worth starting


class _Step(NamedTuple):
    opening: Opening
    tasks: int
    quote: Quote


def choose_starts(group: Flexible, most: int, limit: Limit, market: Market, slots: Slots) -> list[Opening]:
    """Up to `most` lanes within the limit, the cheapest first. They are entered in the loads."""
    openings = [_opening(group, load, most, market) for load in group.fits]
    dearest = max(load.price for load in group.fits) or 1.0
    while most:
        steps = [step for each in openings if (step := _next_step(group, each, most, limit, market, slots))]
        if not steps:
            break
        best = min(steps, key=lambda step: step.quote.cost * (1 + _PRICE_WEIGHT * step.opening.load.price / dearest))
        _enter(group, best, slots)
        market.take(best.quote.bare_cost + limit.trivial, best.tasks * market.work_of(group))
        most -= best.tasks
    # Draining leaves room idle, so it is only for a group with less than a run time of slack.
    if group.latest_alone - slots.now < group.runtime:
        for each in [each for each in openings if each.is_full and not each.load.is_awaited][:most]:
            _stand_in_line(group, each, limit, slots)
    return openings


def _opening(group: Flexible, load: Load, most: int, market: Market) -> Opening:
    fit, places = group.fits[load], None
    room = max(0, int((1 - load.taken[0]) * fit.lanes + 1e-6))
    if room and group.runtime >= BRIEF_SECONDS:
        suits = partial(group.may_start_on, now=load.packing.now)
        places = Places(load.packing, suits, fit, load.opens + group.runtime)
        room = min(room, places.room)
    return Opening(load, fit, market.quotes[load], places, room, math.ceil(min(most, fit.lanes) / _STEPS))


def _enter(group: Flexible, step: _Step, slots: Slots) -> None:
    (opening, tasks, (_, _, gear)), now = step, slots.now
    load, fit, end = opening.load, opening.fit, opening.load.opens + group.runtime / gear.speed
    load.occupy(tasks / fit.lanes, tasks * gear.watts, now, end)
    if opening.places:
        hold = opening.places.hold(tasks)
        load.hold_idle(hold.lanes * fit.idle_watts, max(end, hold.ends))
        load.hold_idle(-hold.lanes * fit.idle_watts, hold.ends)
        load.hold_idle(-tasks * fit.idle_watts, end)
        opening.places.take(tasks, end)
    opening.count, opening.gear = opening.count + tasks, gear


def _stand_in_line(group: Flexible, opening: Opening, limit: Limit, slots: Slots) -> None:
    """Leave for one task more than fits makes pilots drain for it. Otherwise narrow tasks would fill every gap."""
    opening.load.is_awaited = True
    opening.count, opening.gear = opening.count + 1, _quote(group, opening, 1, limit, slots).gear
    opening.load.occupy(1 / opening.fit.lanes, 0.0, slots.now, slots.now)


def _next_step(
    group: Flexible, opening: Opening, most: int, limit: Limit, market: Market, slots: Slots
) -> _Step | None:
    """Tasks that fill their allocations may cost less each than a few would, so that many are tried first."""
    if not opening.step:
        return None
    room, found = opening.room - opening.count, None
    tasks = min(most, room or 1, opening.places.filled_up(opening.step) if opening.places else opening.step)
    while True:
        quote = _quote(group, opening, tasks, limit, slots)
        dearest_left = market.dearest_left((tasks - 1) * market.work_of(group))
        is_cheap = quote.cost <= limit.given(dearest_left) or quote.bare_cost <= limit.alone + limit.trivial
        if is_cheap and not (found and found.quote.cost <= quote.cost * (1 + 1e-9)):
            found = _Step(opening, tasks, quote)
        if tasks == 1 or (found and tasks <= opening.step):
            break
        tasks = math.ceil(tasks / 2)
    if found and room:
        return found
    opening.step, opening.is_full = 0, found is not None
    return None


def _quote(group: Flexible, opening: Opening, tasks: int, limit: Limit, slots: Slots) -> Quote:
    gears = [opening.gear] if opening.gear else group.safe_gears(opening.fit, slots.now)
    hold = opening.places.hold(tasks) if opening.places and opening.count < opening.room else None
    return opening.quotes.best(Batch(opening.fit, tasks, group.runtime, hold, limit.until), gears)
