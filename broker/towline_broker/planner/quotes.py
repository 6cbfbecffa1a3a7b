"""What tasks that start now cost a site: their carbon, the idle room that they hold, and what they keep from others.

Costs are in the market's terms, and so for one lane of its typical group.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from towline_broker.planner.fits import Fit, Gear, few_of
from towline_broker.planner.loads import Load
from towline_broker.planner.packing import Hold
from towline_broker.planner.slots import Slots

# Room and supply that are spare now are lost unless they are used. After this share of a task's run, later tasks
# could have had them, and would be worth nearly the market's price.
_PERISHES, _LATER_WORTH = 0.25, 0.99
# Tasks that take less than this share of an allocation answer for little of its idle room, since others can join them.
_ANSWERS_FOR_IDLE = 0.25


class Batch(NamedTuple):
    """Tasks of one group that would start together."""

    fit: Fit
    tasks: int
    runtime: float
    hold: Hold | None
    otherwise_at: float  # when they would start if they waited


class Quote(NamedTuple):
    cost: float
    bare_cost: float  # the least that the tasks' own draw could cost
    gear: Gear


class _Later(NamedTuple):
    """How later tasks would use a slot."""

    worth: float  # of a lane of them
    watts: float
    draws_on_grid: bool


class Quotes:
    """At one site, as its load stands when each is asked for."""

    def __init__(self, load: Load, typical: Fit, prices: Sequence[float], slots: Slots) -> None:
        self._load, self._typical, self._slots = load, typical, slots
        self._later = [self._later_in(slot, _LATER_WORTH * price) for slot, price in enumerate(prices)]

    def best(self, batch: Batch, gears: Sequence[Gear]) -> Quote:
        """A slower gear draws less, but keeps the lanes for longer."""
        quotes = (self._quote(batch, gear) for gear in few_of(gears))
        best = slowest = next(quotes)
        for quote in quotes:
            if quote.cost >= best.cost:
                break
            best = quote
        return best._replace(bare_cost=min(best.bare_cost, slowest.bare_cost))

    def _quote(self, batch: Batch, gear: Gear) -> Quote:
        load, (fit, tasks, runtime, hold, _) = self._load, batch
        watts, lanes = tasks * gear.watts, tasks * fit.watts / self._typical.watts
        end, later_from = load.opens + runtime / gear.speed, load.opens + _PERISHES * runtime
        held_until, idle_before, idle_after = (hold.ends, *_idle_changes(batch, hold)) if hold else (end, 0, 0)
        cost = bare = 0.0
        for slot, start, seconds in _stretches(self._slots, load.opens, (later_from, min(held_until, end), end)):
            later = self._later[slot] if start >= later_from else None
            idle = idle_before if start < held_until else idle_after
            cost += seconds * (self._net(slot, later, lanes, watts, idle) - self._net(slot, later, 0.0, 0.0, 0.0))
            bare += seconds * watts * load.carbon_of(slot, watts)
        return Quote(cost / (lanes * runtime), bare / (lanes * runtime), gear)

    def _net(self, slot: int, later: _Later | None, lanes: float, watts: float, idle: float) -> float:
        """The carbon of so much more, less the gain from later tasks. They take what is left, and idle room first."""
        load, worth = self._load, 0.0
        spare, idle = load.spare[slot], idle + load.idle[slot]
        if later:
            room = (1 - load.taken[slot]) * self._typical.lanes - lanes
            used = room if later.draws_on_grid else min(room, (spare - watts) / later.watts)
            if used > 0:
                worth, watts = used * later.worth, watts + used * later.watts
                idle -= used * self._typical.idle_watts
        if idle > 0:
            watts += idle
        own = min(watts, spare) if spare > 0 else 0.0
        return own * load.own[slot] + (watts - own) * load.grid[slot] - worth

    def _later_in(self, slot: int, price: float) -> _Later | None:
        """In the gear that would suit the site if it were full of them."""
        load = self._load
        own, grid, supply = load.own[slot], load.grid[slot], load.supply[slot] / self._typical.lanes
        speed, watts = max(
            few_of(self._typical.gears),
            key=lambda gear: price * gear.speed - own * gear.watts - (grid - own) * max(0.0, gear.watts - supply),
        )
        worth = price * speed
        return _Later(worth, watts, worth > watts * grid) if worth > watts * own else None


def _stretches(slots: Slots, start: float, cuts: Sequence[float]) -> Iterator[tuple[int, float, float]]:
    """The slot, start and length of each, up to the last of the cuts."""
    slot, last = slots.index(start), len(slots.spans) - 1
    for cut in sorted(cuts):
        while start < cut:
            is_to_edge = slot < last and slots.times[slot + 1] <= cut
            stop = slots.times[slot + 1] if is_to_edge else cut
            yield slot, start, stop - start
            start, slot = stop, slot + is_to_edge


def _idle_changes(batch: Batch, hold: Hold) -> tuple[float, float]:
    """In watts: while their allocations would stay anyway, and once those stay only for them.

    To use idle room is no gain if it would still be there for them after waiting.
    """
    weight = batch.fit.idle_watts * min(1.0, batch.tasks / hold.lanes / _ANSWERS_FOR_IDLE) ** 2
    is_gain = hold.ends < batch.otherwise_at + batch.runtime
    return -weight * batch.tasks * is_gain, weight * max(0, hold.lanes - batch.tasks)
