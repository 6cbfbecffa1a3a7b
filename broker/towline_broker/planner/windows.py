"""What a group stands to gain by waiting, and until when."""

import math
from collections.abc import Mapping
from itertools import repeat
from typing import NamedTuple

from towline_broker.planner.fits import Gear
from towline_broker.planner.flexible import Flexible
from towline_broker.planner.loads import Load
from towline_broker.planner.market import Market
from towline_broker.planner.slots import Curve, Slots

# A group is planned only if it could save this share of its carbon: by a lower clock, by another site, or a day ahead.
_BY_CLOCK, _BY_SITE, _BY_WAITING = 0.02, 0.08, 0.2
# Starts that differ by less than this share of running now on the grid are as good, and the sooner is taken.
_TRIVIAL = 0.01
# What a group bids over the market's price if it has no slack, and if its tasks take whole allocations.
_FOR_URGENCY, _FOR_WIDTH = 0.05, 0.05


class Window(NamedTuple):
    start: float
    load: Load


class Limit(NamedTuple):
    """What a task would cost if it waited."""

    crowded: float  # with all the flexible work that wants the same windows
    alone: float
    trivial: float
    eagerness: float = 1.0  # by which it outbids others, or yields to them
    until: float = math.inf  # when it would then start

    def given(self, dearest_left: float) -> float:
        """Each task that starts leaves more of the good windows to the rest."""
        return self.eagerness * min(self.crowded, max(self.alone, dearest_left)) + self.trivial


def has_much_to_gain(group: Flexible, slots: Slots) -> bool:
    """Even with the sites to itself. If not, differences are as likely to be the forecasts' errors."""
    if any(_energy(fit.gears[0]) < (1 - _BY_CLOCK) * fit.watts for fit in group.fits.values()):
        return True
    worst = max(
        fit.watts * Curve(slots, load.forecast_grid).mean(start, group.runtime)
        for load, fit in group.fits.items()
        for start in (slots.now, load.opens)
    )
    for load, fit in group.fits.items():
        costs = Curve(slots, [load.carbon_of(slot, fit.watts, load.forecast_grid) for slot in range(len(load.grid))])
        later = _later_slots(group, load, slots)
        means = [costs.mean(load.opens, group.runtime), *costs.means(later, group.runtime)]
        for slot, mean in zip((0, *later), means, strict=True):
            if fit.watts * mean < (1 - _BY_SITE - _BY_WAITING * load.reach[slot]) * worst:
                return True
    return False


def look_ahead(group: Flexible, market: Market, slots: Slots) -> tuple[Limit, Window | None]:
    """What its tasks may cost now, and the first later window that is about as good as any."""
    costs = _later_costs(group, market.costs, slots)
    crowded = _cost_of_waiting(group, costs, market, slots)
    alone = min(crowded, _cost_of_waiting(group, _later_costs(group, market.bare_costs, slots), market, slots))
    trivial = _TRIVIAL * max(fit.watts * load.grid[0] for load, fit in market.fits.items())
    # The market counts on the lowest clock, but one that is unsafe now will be so later too.
    haste = max(_energy(group.safe_gears(fit, slots.now)[0]) / _energy(fit.gears[0]) for fit in group.fits.values())
    limit = Limit(haste * crowded, haste * alone, trivial, _eagerness(group, market, slots))
    if not (good := [(slot, cost, name) for cost, slot, name in costs if cost <= crowded + trivial]):
        return limit, None
    slot, _, name = min(good)
    window = Window(slots.times[slot], next(load for load in group.fits if load.name == name))
    return limit._replace(until=window.start), window


def _eagerness(group: Flexible, market: Market, slots: Slots) -> float:
    """Tasks that can wait longest are best kept for what may come, and narrow ones for filling gaps."""
    slack = max(0.0, group.latest - slots.now) / max(market.usual_slack, 1.0)
    return 1 + _FOR_URGENCY * (1 - min(slack, 3.0)) + _FOR_WIDTH * (group.width - market.usual_width)


def _later_costs(group: Flexible, costs: Mapping[Load, Curve], slots: Slots) -> list[tuple[float, int, str]]:
    """The cost of each later start, with its slot and site, cheapest first."""
    found: list[tuple[float, int, str]] = []
    for load in group.fits:
        later = _later_slots(group, load, slots)
        found += zip(costs[load].means(later, group.runtime), later, repeat(load.name))
    return sorted(found)


def _cost_of_waiting(group: Flexible, costs: list[tuple[float, int, str]], market: Market, slots: Slots) -> float:
    """That of its best window, or if its tasks must run one after another, of the worst that they would need."""
    needed, counted = (group.waves - 1) * group.runtime, set()
    for cost, slot, _ in costs:
        if slot not in counted:
            counted.add(slot)
            if (needed := needed - slots.lengths[slot]) < 0:
                return cost
    return market.ceiling


def _energy(gear: Gear) -> float:
    return gear.watts / gear.speed


def _later_slots(group: Flexible, load: Load, slots: Slots) -> range:
    return range(slots.index(load.opens) + 1, slots.index(group.last_start) + 1)
