"""What a site's power will be like: steps of carbon intensity, and perhaps of price and on-site renewable supply."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

# The last row has no next one to end it. It holds as long as the longest of the others, within these bounds.
_LAST_ROW_LEAST, _LAST_ROW_MOST = 6 * 3600.0, 24 * 3600.0
# Whoever writes "now" in the first row may round it up, or have a clock that is a little ahead.
_EARLY_SECONDS = 60.0


def is_url(source: str) -> bool:
    """Of a site's `forecast`, which is otherwise a file."""
    return source.lower().startswith(("http://", "https://"))


class Supply(NamedTuple):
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
        longest = max((later - time for time, later in pairwise(self.times)), default=0.0)
        return self.times[-1] + min(max(longest, _LAST_ROW_LEAST), _LAST_ROW_MOST)

    def covers(self, moment: float) -> bool:
        return self.times[0] - _EARLY_SECONDS <= moment < self.stale_at

    def at(self, moment: float) -> Supply:
        return self._row(self._index(moment))

    def mean(self, start: float, end: float) -> Supply:
        """Averages over the span, in a time that does not grow with its length."""
        if self._index(start) == self._index(end) or end <= start:
            return self.at(start)
        carbon, price, renewable = (
            (self._area(values, sums, end) - self._area(values, sums, start)) / (end - start) if values else None
            for values, sums in self._running_sums
        )
        return Supply(carbon or 0.0, price, renewable)

    def spans(self, start: float, end: float) -> Iterator[tuple[float, float, Supply]]:
        """The span, cut wherever a row begins."""
        index = self._index(start)
        while start < end:
            stop = min(end, self.times[index + 1]) if index + 1 < len(self.times) else end
            yield start, stop, self._row(index)
            start, index = stop, index + 1

    def since(self, moment: float, most_rows: int) -> "Forecast":
        """From the row that holds then."""
        kept = slice(self._index(moment), self._index(moment) + most_rows)
        price, renewable = self.price, self.renewable
        return Forecast(self.times[kept], self.carbon[kept], price and price[kept], renewable and renewable[kept])

    def after(self, older: "Forecast") -> "Forecast":
        """With the older one's rows for the time before its own, if they have the same columns and leave no gap."""
        is_alike = (not self.price, not self.renewable) == (not older.price, not older.renewable)
        if not (is_alike and older.times[0] < self.times[0] <= older.stale_at):
            return self
        count = bisect_left(older.times, self.times[0])
        return Forecast(
            older.times[:count] + self.times,
            older.carbon[:count] + self.carbon,
            older.price and self.price and older.price[:count] + self.price,
            older.renewable and self.renewable and older.renewable[:count] + self.renewable,
        )

    def _index(self, moment: float) -> int:
        return max(0, bisect_right(self.times, moment) - 1)

    def _row(self, index: int) -> Supply:
        price, renewable = self.price, self.renewable
        return Supply(self.carbon[index], price[index] if price else None, renewable[index] if renewable else None)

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
