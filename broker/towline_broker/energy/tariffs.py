"""What a site's energy emitted and cost at each moment: as was noted then, or else by its forecast and its file."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import sqlalchemy as sa

from towline_broker.energy.amounts import Energy
from towline_broker.energy.meterings import Metering
from towline_broker.forecasts.registry import ForecastRegistry
from towline_broker.sites.registry import SiteRegistry
from towline_broker.store.energy_tables import NO_SITE_ID, site_rates
from towline_broker.store.prepared import Prepared
from towline_broker.store.usage_tables import DAY
from towline_broker.store.writer import Tx
from towline_core.forecast import Forecast
from towline_core.power import JOULES_PER_KWH, JOULES_PER_WH, Rate, blend
from towline_core.site import SiteSpec

_KEPT_SECONDS = 90 * DAY  # longer than attempts run
_RECENT_SECONDS = 300.0

_r = site_rates.c
_OF_SITE = _r.site_id == sa.bindparam("site")
_SINCE = Prepared(
    sa.select(*_r["since", "until", "carbon", "price", "watts"])
    .where(_OF_SITE, _r.until > sa.bindparam("start"))
    .order_by(_r.until)
)

Step = tuple[float, Rate]  # it holds from then until the next


class Tariff:
    def __init__(self, steps: list[Step]) -> None:
        self._times = [time for time, _ in steps]
        self._rates = [
            (rate.carbon or 0.0, rate.price or 0.0, rate.carbon is None, rate.price is None) for _, rate in steps
        ]
        self._sums: list[tuple[float, ...]] = [(0.0,) * 4]
        for (time, later), rates in zip(pairwise(self._times), self._rates, strict=False):
            self._sums.append(tuple(s + (later - time) * r for s, r in zip(self._sums[-1], rates, strict=True)))

    def mean(self, start: float, end: float) -> tuple[float, ...]:
        """Carbon and price, as 0 while they are unknown, and the shares of the time for which each is."""
        first, last = (max(0, bisect_right(self._times, moment) - 1) for moment in (start, end))
        if first >= last:
            return self._rates[first]
        areas = zip(self._area(first, start), self._area(last, end), strict=True)
        return tuple((after - before) / (end - start) for before, after in areas)

    def _area(self, index: int, until: float) -> list[float]:
        width = until - self._times[index]
        return [whole + width * rate for whole, rate in zip(self._sums[index], self._rates[index], strict=True)]


class Load(NamedTuple):
    """A steady draw."""

    watts: float
    measured_watts: float
    is_partial: bool  # some CPU or GPU is not in it
    tariff: Tariff

    def over(self, start: float, end: float, seconds: float) -> Energy:
        """For so many seconds, spread evenly over the span."""
        carbon, price, no_carbon, no_price = self.tariff.mean(start, end)
        wh, kwh = self.watts * seconds / JOULES_PER_WH, self.watts * seconds / JOULES_PER_KWH
        measured, unmetered = self.measured_watts * seconds / JOULES_PER_WH, seconds * self.is_partial
        return Energy(wh, measured, kwh * carbon, kwh * price, unmetered, wh * no_carbon, wh * no_price)


class Tariffs:
    """For one job of the store."""

    def __init__(self, tx: Tx, sites: SiteRegistry, forecasts: ForecastRegistry) -> None:
        self._tx, self._sites, self._forecasts = tx, sites, forecasts
        self._made: dict[int | Rate, tuple[float, Tariff]] = {}  # each with the time that it goes back to

    def of(self, metering: Metering, start: float) -> Tariff:
        key = metering.site_id or metering.own_rate
        made = self._made.get(key)
        if made is None or start < made[0]:
            # Twice as far back as was asked, so that a batch needs few.
            start = min(2 * start - self._tx.now, self._tx.now - _RECENT_SECONDS)
            steps = [(start, metering.own_rate)] if metering.site_id == NO_SITE_ID else self._steps(metering, start)
            made = self._made[key] = start, Tariff(steps)
        return made[1]

    def note(self, site_id: int, start: float, watts: float) -> None:
        """Fix the site's rates from `start` until now, while it drew so much."""
        tx, its = self._tx, _r.site_id == site_id
        last = tx.db.execute(site_rates.select().where(its).order_by(_r.until.desc()).limit(1)).first()
        since, until, rate = (last.since, last.until, Rate(last.carbon, last.price)) if last else (0.0, 0.0, None)
        start = until if start < until + _RECENT_SECONDS else start
        for (begin, new), (end, _) in pairwise([*self._forecast(site_id, start, tx.now, watts), (tx.now, Rate())]):
            if begin == until and rate and _is_alike(new, rate):
                tx.db.execute(site_rates.delete().where(its, _r.until == until))
            else:
                since, rate = begin, new
            until = end
            row = {"since": since, "until": until, "carbon": rate.carbon, "price": rate.price, "watts": watts}
            tx.insert(site_rates, site_id=site_id, **row)
        tx.db.execute(site_rates.delete().where(its, _r.until < tx.now - _KEPT_SECONDS))

    def _steps(self, metering: Metering, start: float) -> list[Step]:
        site_id, now = metering.site_id, self._tx.now
        power, steps = metering.assumed, list[Step]()
        alone = sum(
            draw.busy * count for draw, count in ((power.cpu, metering.cpus), (power.gpu, metering.gpus)) if draw
        )
        drawn = alone
        for since, until, carbon, price, watts in _SINCE.rows(self._tx, site=site_id, start=start):
            steps += [*self._forecast(site_id, start, since, watts), (since, Rate(carbon, price))]
            start, drawn = until, watts if until > now - _RECENT_SECONDS else alone
        return steps + list(self._forecast(site_id, start, now, drawn))

    def _forecast(self, site_id: int, start: float, end: float, watts: float) -> Iterator[Step]:
        if start < end:
            site = self._sites.all(self._tx).get(site_id)
            forecast = self._forecasts.of(self._tx, site_id)
            yield from steps_at(site.spec, forecast, start, end, watts) if site else [(start, Rate())]


def steps_at(spec: SiteSpec, forecast: Forecast | None, start: float, end: float, watts: float) -> Iterator[Step]:
    """Of a site that draws so much. Where its forecast does not reach, its file speaks."""
    if forecast is None:
        yield start, spec.grid_rate
        return
    edges = {edge for edge in (forecast.times[0], forecast.stale_at) if start < edge < end}
    for moment in sorted(edges | {begin for begin, _, _ in forecast.spans(start, end)}):
        supply = forecast.at(moment)
        grid = Rate(supply.carbon, spec.energy_price if supply.price is None else supply.price)
        mixed = blend(grid, spec.renewable_rate, supply.renewable or 0.0, watts)
        yield moment, mixed if forecast.covers(moment) else spec.grid_rate


def _is_alike(one: Rate, other: Rate) -> bool:
    pairs = ((one.carbon, other.carbon), (one.price, other.price))
    return all(a == b or (a is not None and b is not None and math.isclose(a, b, rel_tol=1e-3)) for a, b in pairs)
