"""For each site and slot: what its power emits, and how much of its room and its own supply is spoken for."""

import math
from collections.abc import Iterator, Sequence

from towline_broker.planner.outlook import SiteOutlook
from towline_broker.planner.packing import Packing
from towline_broker.planner.slots import Slots
from towline_core.forecast import Forecast

_DAY, _INSTANT = 86400.0, 1e-3
# Forecasts miss by more the further they look, and the best of many noisy rows looks better than it will be.
# So a day ahead the grid is taken to be this much dirtier than forecast, and a site's own supply this much smaller.
_GRID_DOUBT, _SUPPLY_DOUBT = 0.02, 0.05


def forecast_of(site: SiteOutlook, now: float) -> Forecast | None:
    return site.forecast if site.forecast and site.forecast.covers(now) else None


def is_rated(site: SiteOutlook, now: float) -> bool:
    """Whether its carbon is known. A stated figure does not stand in for a forecast that is stale or missing."""
    is_constant = site.spec.carbon is not None and not (site.spec.forecast or site.forecast)
    return is_constant or forecast_of(site, now) is not None


class Load:
    def __init__(self, site: SiteOutlook, slots: Slots) -> None:
        self.site, self.name, self._slots = site, site.spec.name, slots
        self.is_rated = is_rated(site, slots.now)
        self.opens = slots.now + (0.0 if site.pilots else site.queue_wait)  # when a task that is let go would start
        self.packing = Packing(site, slots.now)
        self.is_awaited = False  # the next room that comes free is spoken for
        self.taken = [0.0] * len(slots.spans)  # the share of its room
        self.reach = [min(1.0, math.sqrt((start - slots.now) / _DAY)) for start, _ in slots.spans]
        forecast = forecast_of(site, slots.now) or Forecast((slots.now,), (site.spec.carbon or 0.0,))
        rows = [forecast.mean(start, stop - _INSTANT) for start, stop in slots.spans]
        # Nothing should wait for a time of which the forecast says nothing.
        known = sum(start < forecast.stale_at for start, _ in slots.spans) if site.forecast else len(rows)
        self.forecast_grid = [row.carbon for row in rows[:known]]
        self.forecast_grid += [max(self.forecast_grid, default=0.0)] * (len(rows) - known)
        self.grid = [grid * (1 + _GRID_DOUBT * far) for grid, far in zip(self.forecast_grid, self.reach, strict=True)]
        self.own = [min(site.spec.renewable_carbon, grid) for grid in self.grid]  # the g/kWh of its own supply
        self.spare = [  # watts of its own supply; negative once the grid is drawn on
            (row.renewable or 0.0) * (1 - _SUPPLY_DOUBT * far) * (slot < known)
            for slot, (row, far) in enumerate(zip(rows, self.reach, strict=True))
        ]
        self.supply = self.spare[:]
        self.idle = [0.0] * len(slots.spans)  # watts of room that is held and has no task
        self.price = rows[0].price or site.spec.energy_price or 0.0

    def carbon_of(self, slot: int, watts: float, grid: Sequence[float] | None = None) -> float:
        """The g/kWh of drawing this much more. What is left of the site's own supply goes first."""
        from_grid, spare = (grid or self.grid)[slot], self.spare[slot]
        if spare <= 0:
            return from_grid
        return from_grid + min(1.0, spare / watts) * (self.site.spec.renewable_carbon - from_grid)

    def occupy(self, share: float, watts: float, start: float, stop: float) -> None:
        for slot, part in self._parts(start, stop):
            self.taken[slot] += share * part
            self.spare[slot] -= watts * part

    def hold_idle(self, watts: float, until: float) -> None:
        """From now. Negative watts take such room into use."""
        for slot, part in self._parts(self._slots.now, until) if watts and until > self._slots.now else ():
            self.idle[slot] += watts * part

    def pour(self, work: float, width: float, watts: float) -> None:
        """Work that starts as soon as it can: so many seconds of the whole site, which then draws `watts`."""
        for slot, length in enumerate(self._slots.lengths):
            room = min(width, max(0.0, 1 - self.taken[slot]))
            share = room if slot == 0 else min(room, work / length)
            self.add(slot, share, watts)
            if (work := work - share * length) <= 1e-9:
                return

    def add(self, slot: int, share: float, watts: float) -> None:
        self.taken[slot] += share
        self.spare[slot] -= share * watts

    def _parts(self, start: float, stop: float) -> Iterator[tuple[int, float]]:
        """In the slot where it starts a task counts in full, as that is where room is looked for."""
        spans, first = self._slots.spans, self._slots.index(start)
        yield first, 1.0
        for slot in range(first + 1, self._slots.index(stop) + 1):
            since, until = spans[slot]
            yield slot, min(1.0, (stop - since) / (until - since))
