"""What a group stands to gain by waiting, and until when."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from towline_broker.planner.fits import Gear
from towline_broker.planner.flexible import Flexible
from towline_broker.planner.loads import Load
from towline_broker.planner.market import Market
from towline_broker.planner.slots import Curve, Slots

# A group is planned only if it could save this share of its carbon: by a lower clock, by another site, or a day ahead.
_BY_CLOCK, BY_SITE, BY_WAITING = 0.02, 0.08, 0.2
# Windows that differ by less than this are as good as each other, and the sooner is taken.
TRIVIAL = 0.02


class Window(NamedTuple):
    start: float
    cost: float
    load: Load


class Limit(NamedTuple):
    """What a task would cost if it waited."""

    crowded: float  # with all the flexible work that wants the same windows
    alone: float
    trivial: float

    def given(self, dearest_left: float) -> float:
        """Each task that starts leaves more of the good windows to the rest."""
        return min(self.crowded, max(self.alone, dearest_left)) + self.trivial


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
        for start in (load.opens, *_later_starts(group, load, slots)):
            gain = BY_SITE + BY_WAITING * load.reach[slots.index(start)]
            if fit.watts * costs.mean(start, group.runtime) < (1 - gain) * worst:
                return True
    return False


def look_ahead(group: Flexible, market: Market, slots: Slots) -> tuple[Limit, Window | None]:
    """What its tasks may cost now, and the first later window that is about as good as any."""
    windows = _windows(group, market.costs, slots)
    crowded = _cost_of_waiting(group, windows, slots) or market.ceiling
    alone = _cost_of_waiting(group, _windows(group, market.bare_costs, slots), slots) or market.ceiling
    trivial = TRIVIAL * max(fit.watts * load.grid[0] for load, fit in market.fits.items())
    # The market counts on the lowest clock, but one that is unsafe now will be so later too.
    haste = max(_energy(group.safe_gears(fit, slots.now)[0]) / _energy(fit.gears[0]) for fit in group.fits.values())
    good = (window for window in windows if window.cost <= crowded + trivial)
    return Limit(haste * crowded, haste * alone, trivial), min(good, key=lambda window: window[:2], default=None)


def _windows(group: Flexible, costs: Mapping[Load, Curve], slots: Slots) -> list[Window]:
    return [
        Window(start, costs[load].mean(start, group.runtime), load)
        for load in group.fits
        for start in _later_starts(group, load, slots)
    ]


def _cost_of_waiting(group: Flexible, windows: list[Window], slots: Slots) -> float | None:
    """That of its best window, or if its tasks must run one after another, of the worst that they would need."""
    needed, counted = (group.waves - 1) * group.runtime, set()
    for start, cost, _ in sorted(windows, key=lambda window: window.cost):
        if (slot := slots.index(start)) not in counted:
            counted.add(slot)
            if (needed := needed - slots.lengths[slot]) < 0:
                return max(cost, 1e-9)
    return None


def _energy(gear: Gear) -> float:
    return gear.watts / gear.speed


def _later_starts(group: Flexible, load: Load, slots: Slots) -> Iterator[float]:
    return (start for start in slots.times[1:] if load.opens < start <= group.last_start)
