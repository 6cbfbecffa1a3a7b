"""What a site's power will be like: steps of carbon intensity, and perhaps of price and on-site renewable supply."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

# The last row has no next one to end it. It holds for this long, or for the longest gap between rows if that is more.
LAST_ROW_SECONDS = 6 * 3600.0
# Whoever writes "now" in the first row may round it up, or have a clock that is a little ahead.
_EARLY_SECONDS = 60.0


class Power(NamedTuple):
    carbon: float  # g/kWh of the grid
    price: float | None = None  # of a kWh from the grid
    renewable: float | None = None  # watts that the site makes itself


@dataclass(frozen=True)
class Forecast:
    """Each row holds until the next. Outside the rows the nearest is given, so ask `covers` before relying on one."""

    times: tuple[float, ...]  # Unix seconds, rising; at least one
    carbon: tuple[float, ...]
    price: tuple[float, ...] | None = None
    renewable: tuple[float, ...] | None = None

    @cached_property
    def stale_at(self) -> float:
        return self.times[-1] + max([LAST_ROW_SECONDS, *(later - time for time, later in pairwise(self.times))])

    def covers(self, moment: float) -> bool:
        return self.times[0] - _EARLY_SECONDS <= moment < self.stale_at

    def at(self, moment: float) -> Power:
        return self._row(self._index(moment))

    def mean(self, start: float, end: float) -> Power:
        """Averages over the span, in a time that does not grow with its length."""
        if self._index(start) == self._index(end) or end <= start:
            return self.at(start)
        carbon, price, renewable = (
            None if values is None else (self._area(values, sums, end) - self._area(values, sums, start)) / (end - start)
            for values, sums in self._running_sums
        )
        return Power(carbon or 0.0, price, renewable)

    def spans(self, start: float, end: float) -> Iterator[tuple[float, float, Power]]:
        """The span, cut wherever a row begins."""
        index = self._index(start)
        while start < end:
            stop = min(end, self.times[index + 1]) if index + 1 < len(self.times) else end
            yield start, stop, self._row(index)
            start, index = stop, index + 1

    def _index(self, moment: float) -> int:
        return max(0, bisect_right(self.times, moment) - 1)

    def _row(self, index: int) -> Power:
        price, renewable = self.price, self.renewable
        return Power(self.carbon[index], price[index] if price else None, renewable[index] if renewable else None)

    @cached_property
    def _running_sums(self) -> list[tuple[tuple[float, ...] | None, list[float]]]:
        widths = [later - time for time, later in pairwise(self.times)]
        return [
            (values, list(accumulate((v * width for v, width in zip(values or (), widths, strict=False)), initial=0.0)))
            for values in (self.carbon, self.price, self.renewable)
        ]

    def _area(self, values: tuple[float, ...], sums: list[float], until: float) -> float:
        index = self._index(until)
        return sums[index] + values[index] * (until - self.times[index])
