"""A site's true carbon and renewable supply, and the forecasts of them that the broker gets."""

import math
from collections.abc import Iterator
from random import Random

from towline_broker.simulator.chance import stream
from towline_broker.simulator.scenario import DAY, HOUR, Site
from towline_core.forecast import Forecast

STEP = 1800.0
_REISSUED_EVERY = HOUR
_HORIZON = 2 * DAY
_DIRTIEST_HOUR, _SUNRISE, _SUNSET = 19.0, 6.0, 18.0
# For how long the grid's drift, clouds, wind and a forecast's error stay alike.
_DRIFT_SECONDS, _CLOUD_SECONDS, _WIND_SECONDS, _ERROR_SECONDS = 12 * HOUR, 8 * HOUR, 10 * HOUR, 6 * HOUR
_DARKEST_SKY = 0.2
# As shares of the speed at which a turbine gives its all.
_MEDIAN_WIND, _CUT_IN = 0.55, 0.25
# What is about to happen is still missed by this share of a day's error.
_NEAREST_ERROR = 0.25


class Weather:
    def __init__(self, site: Site, seed: int, start: float) -> None:
        self._site, self._seed, self._start = site, seed, start
        self._steps = self._unfold()
        self._rows: list[tuple[float, float]] = []
        self._latest: tuple[float, Forecast] | None = None

    @property
    def is_forecast(self) -> bool:
        really = self._site.really
        return bool(really.recorded or really.carbon or really.solar or really.wind)

    @property
    def is_known(self) -> bool:
        return self.is_forecast or self._site.spec.carbon is not None

    def truth(self, until: float) -> Forecast | None:
        """From the start. None if nothing says what the site's power emits."""
        if not self.is_known:
            return None
        return self._series(0, self._true_rows(0, self._step_of(until) + 1))

    def forecast(self, now: float) -> Forecast | None:
        """The latest that was issued."""
        if not self.is_forecast:
            return None
        issue = (now - self._start) // _REISSUED_EVERY
        if not self._latest or self._latest[0] != issue:
            self._latest = issue, self._issue(issue)
        return self._latest[1]

    def _issue(self, issue: float) -> Forecast:
        """Its error grows with the square root of how far it looks ahead."""
        first, error = self._step_of(self._start + issue * _REISSUED_EVERY), self._site.really.forecast_error
        truths = self._true_rows(first, first + round(_HORIZON / STEP))
        misses = [_wander(self._stream("error", issue, name), _ERROR_SECONDS) for name in error._fields]
        rows = []
        for ahead, (carbon, supply) in enumerate(truths):
            reach = max(_NEAREST_ERROR, math.sqrt(ahead * STEP / DAY))
            factors = [_factor(next(miss), reach * deviation) for miss, deviation in zip(misses, error, strict=True)]
            rows.append((carbon * factors[0], supply * factors[1]))
        return self._series(first, rows)

    def _series(self, first: int, rows: list[tuple[float, float]]) -> Forecast:
        really = self._site.really
        carbon, supply = zip(*rows, strict=True)
        has_supply = really.solar or really.wind or (really.recorded and really.recorded.renewable)
        times = tuple(self._start + step * STEP for step in range(first, first + len(rows)))
        return Forecast(times, carbon, None, supply if has_supply else None)

    def _step_of(self, moment: float) -> int:
        return int((moment - self._start) // STEP)

    def _true_rows(self, first: int, end: int) -> list[tuple[float, float]]:
        while len(self._rows) < end:
            self._rows.append(next(self._steps))
        return self._rows[first:end]

    def _stream(self, *names: object) -> Random:
        return stream(self._seed, self._site.spec.name, *names)

    def _unfold(self) -> Iterator[tuple[float, float]]:
        really, moment = self._site.really, self._start
        drift, cloud = _wander(self._stream("drift"), _DRIFT_SECONDS), _wander(self._stream("cloud"), _CLOUD_SECONDS)
        wind = _wander(self._stream("wind"), _WIND_SECONDS)
        while True:
            hour = (moment + STEP / 2) % DAY / HOUR
            if really.recorded:
                mean = really.recorded.mean(moment, moment + STEP)
                yield mean.carbon, mean.renewable or 0.0
            else:
                carbon = self._site.spec.carbon or 0.0
                if grid := really.carbon:
                    swing = 1 + grid.daily * math.cos(2 * math.pi * (hour - _DIRTIEST_HOUR) / 24)
                    carbon = grid.mean * swing * _factor(next(drift), grid.drift)
                yield carbon, really.solar * _sunshine(hour, next(cloud)) + really.wind * _turbine(next(wind))
            moment += STEP


def _wander(random: Random, memory: float) -> Iterator[float]:
    """Standard normal values, one for each step, of which each is near the last."""
    kept, value = math.exp(-STEP / memory), random.gauss()
    while True:
        yield value
        value = kept * value + math.sqrt(1 - kept**2) * random.gauss()


def _factor(normal: float, deviation: float) -> float:
    """Log-normal, with a mean of 1."""
    return math.exp(deviation * normal - deviation**2 / 2)


def _sunshine(hour: float, normal: float) -> float:
    if not _SUNRISE < hour < _SUNSET:
        return 0.0
    clearness = _DARKEST_SKY + (1 - _DARKEST_SKY) / (1 + math.exp(-1 - 1.5 * normal))
    return clearness * math.sin(math.pi * (hour - _SUNRISE) / (_SUNSET - _SUNRISE))


def _turbine(normal: float) -> float:
    speed = _MEDIAN_WIND * math.exp(0.5 * normal)
    return min(1.0, max(0.0, (speed**3 - _CUT_IN**3) / (1 - _CUT_IN**3)))
