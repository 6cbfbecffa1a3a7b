"""What room and renewable supply are worth in each slot, given all the flexible work that wants them.

Work is treated as a fluid here. It is poured into the cleanest room first, as far as arrivals and deadlines allow. A
slot's price is the carbon of the last work that had to be placed around it: what one more task there would cost others.
Costs are in watts times g/kWh, for one lane of a typical group at full speed.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from towline_broker.planner.background import Expected
from towline_broker.planner.fits import Fit, Gear, few_of, steps_of
from towline_broker.planner.flexible import Flexible
from towline_broker.planner.loads import Load
from towline_broker.planner.quotes import Quotes
from towline_broker.planner.slots import Curve, Slots

# The share of its allowed time for which flexible work that has yet to come is taken to wait.
_PATIENCE = 0.62
# Room that is kept for work that never comes is lost, so only this share of that work is counted on.
_COUNTED_ON = 0.7
# Where there is more work than room, any place is worth having.
_OVERLOADED = 2.0
_NOTHING = 1e-6
# Tasks cannot follow a site's own supply closely, so this share of it is lost, and this much more a day ahead.
_LOST, _LOST_FAR = 0.08, 0.12
# What is left may be smaller or larger by these shares a day ahead, and by a quarter of them even now.
_SMALLER, _LARGER = 0.5, 0.9


class Market:
    """For groups that compete for the same nodes."""

    def __init__(self, typical: Flexible, groups: Sequence[Flexible], expected: Expected, slots: Slots) -> None:
        self.fits = typical.fits
        offers = sorted(offer for load, fit in self.fits.items() for offer in _offers(load, fit, slots))
        self.ceiling = _OVERLOADED * max(max(load.grid) * _dearest(fit) for load, fit in self.fits.items()) or 1.0
        self._lanes = typical.lanes_by_site()
        self.prices, self._placed = _pour(offers, *_bounds(self._lanes, groups, expected, slots), self.ceiling)
        sharing = [(each, each.seconds_at(self._lanes)) for each in groups]
        total = sum(work for _, work in sharing)
        self.usual_slack = sum(work * max(0.0, each.latest - slots.now) for each, work in sharing) / total
        self.usual_width = sum(work * each.width for each, work in sharing) / total
        self.quotes = {load: Quotes(load, fit, self.prices, slots) for load, fit in self.fits.items()}
        self.costs: dict[Load, Curve] = {}  # of a task's work there, at its best clock
        self.bare_costs: dict[Load, Curve] = {}  # the same, if no other flexible work wanted the slot
        for load, fit in self.fits.items():
            steps = steps_of(fit.gears)
            costs = [self._appraise(load, fit, steps, slot) for slot in range(len(slots.spans))]
            self.costs[load] = Curve(slots, costs)
            speed, watts = fit.gears[0]
            self.bare_costs[load] = Curve(slots, [load.carbon_of(n, watts) * watts / speed for n in range(len(costs))])

    def work_of(self, group: Flexible) -> float:
        """Of one of its tasks."""
        return group.seconds_at(self._lanes) / group.demand.ready

    def dearest_left(self, besides: float) -> float:
        """The cost of the dearest work that has yet to start, after this much more."""
        for cost, work in reversed(self._placed):
            if (besides := besides - work) < -_NOTHING:
                return cost
        return 0.0

    def take(self, cost: float, work: float) -> None:
        """Work that starts at this cost stands for the dearest that was placed for no more."""
        for index in reversed(range(bisect_right(self._placed, (cost, math.inf)))):
            its_cost, its_work = self._placed[index]
            self._placed[index] = its_cost, max(0.0, its_work - work)
            if (work := work - its_work) <= 0:
                return

    def _appraise(self, load: Load, fit: Fit, steps: Sequence[Gear], slot: int) -> float:
        price, lanes = self.prices[slot], (1 - load.taken[slot]) * fit.lanes
        carbon, spare = load.own[slot], load.spare[slot]
        for step in steps:
            if (spare := spare - max(lanes, 1.0) * step.watts) < 0:
                # The site's own supply runs out at this gear, so it is worth what the work that it drives is.
                carbon = max(carbon, min(load.grid[slot], price * step.speed / step.watts))
                break
        rent = max(0.0, *[price * gear.speed - carbon * gear.watts for gear in fit.gears])
        first = max(carbon, load.carbon_of(slot, fit.gears[0].watts))
        cost = min([(first * gear.watts + rent) / gear.speed for gear in fit.gears])
        return cost if lanes > 1e-6 else self.ceiling


def _dearest(fit: Fit) -> float:
    last = steps_of(fit.gears)[-1]
    return last.watts / last.speed


def _offers(load: Load, fit: Fit, slots: Slots) -> Iterator[tuple[float, int, float]]:
    """Each cost at which the site can do more work, with its slot and how much work that is."""
    steps = steps_of(few_of(fit.gears))
    for slot, (start, stop) in enumerate(slots.spans):
        seconds, lanes = stop - max(start, load.opens), (1 - load.taken[slot]) * fit.lanes
        tiers, drawn = _tiers(load, slot), 0.0
        for speed, watts in steps if seconds > 0 and lanes > 0 else ():
            full = drawn + lanes * watts
            for top, carbon in tiers:
                if (more := min(top, full) - drawn) > 0:
                    drawn += more
                    yield carbon * watts / speed, slot, more / watts * speed * seconds


def _tiers(load: Load, slot: int) -> list[tuple[float, float]]:
    """Up to how many watts each g/kWh is to be expected. With one sharp step, prices would leap at each forecast."""
    supply, own, grid, far = load.supply[slot], load.own[slot], load.grid[slot], load.reach[slot]
    if not supply:
        return [(math.inf, grid)]
    likely = load.spare[slot] - supply * (_LOST + _LOST_FAR * far)
    doubt = supply * max(0.25, far)
    tops = (likely - _SMALLER * doubt, likely, likely + _LARGER * doubt, math.inf)
    return [(top, own + (grid - own) * tier / 3) for tier, top in enumerate(tops)]


def _bounds(
    lanes: Mapping[Load, int], groups: Sequence[Flexible], expected: Expected, slots: Slots
) -> tuple[list[float], list[float]]:
    """For each slot, the work that must be done before it, and the most that can be done by its end."""
    due = [0.0] * len(slots.times)
    for each in groups:
        due[max(1, slots.index(each.last_start + each.runtime))] += each.seconds_at(lanes)
    queued, due = sum(due), list(accumulate(due))
    rate = _COUNTED_ON * sum(work.seconds_at(lanes) for work in expected.flexible) / expected.flexible_period
    waits = _PATIENCE * expected.allowed(lanes)
    due = [work + rate * max(0.0, time - slots.now - waits) for work, time in zip(due, slots.times, strict=True)]
    return due[:-1], [min(due[-1], queued + rate * (start - slots.now)) for start, _ in slots.spans[:-1]] + due[-1:]


def _pour(
    offers: Sequence[tuple[float, int, float]], before: list[float], by_end: list[float], ceiling: float
) -> tuple[list[float], list[tuple[float, float]]]:
    """Gives each slot's price, and how much work was placed at each cost.

    A run of slots can take what has come by its end, less what was due before it. Both lists are kept net of what
    has been placed, so the tightest run around a slot is found from their extremes.
    """
    prices: dict[int, float] = {}
    placed = []
    for cost, slot, work in offers:
        if slot in prices:
            continue
        least, most = max(before[: slot + 1]), min(by_end[slot:])
        if most - least <= work:
            work = max(0.0, most - least)
            first, last = before.index(least), len(by_end) - by_end[::-1].index(most)
            prices = dict.fromkeys(range(first, last), cost) | prices
        placed.append((cost, work))
        before[slot + 1 :] = [each - work for each in before[slot + 1 :]]
        by_end[slot:] = [each - work for each in by_end[slot:]]
    return [prices.get(slot, ceiling) for slot in range(len(before))], [*placed, (ceiling, by_end[-1])]
