"""The time to plan for, cut finely nearby and coarsely far ahead, and always where a forecast changes much."""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from operator import mul

from towline_core.forecast import Forecast

_FINEST_PER_DEADLINE = 16
_FINEST_AT_MOST = 1800.0
_GROWTH = 0.22  # a slot's length, as a share of how far ahead it lies
_JUMP, _MOST_JUMPS = 0.25, 12


class Slots:
    def __init__(self, now: float, deadlines: Sequence[float], forecasts: Sequence[Forecast]) -> None:
        finest = max(1.0, min((min(deadlines) - now) / _FINEST_PER_DEADLINE, _FINEST_AT_MOST))
        end = max(*deadlines, now + finest)
        jumps = heapq.nlargest(_MOST_JUMPS, (jump for forecast in forecasts for jump in _jumps(forecast, now, end)))
        cuts = {*_even_cuts(now, end, finest, forecasts), *(time for _, time in jumps)}
        self.times = sorted({now, end, *cuts})
        self.now, self.end = now, end
        self.spans = list(pairwise(self.times))
        self.lengths = [stop - start for start, stop in self.spans]

    def index(self, moment: float) -> int:
        return bisect_right(self.times, moment, 1, len(self.spans)) - 1

    def shares(self, start: float, stop: float) -> list[tuple[int, float]]:
        """The slots that a span touches, each with its share of the span. The last slot goes on for ever."""
        first, last = self.index(start), self.index(stop)
        if first == last:
            return [(first, 1.0)]
        edges = [start, *self.times[first + 1 : last + 1], stop]
        return [(slot, (b - a) / (stop - start)) for slot, (a, b) in enumerate(pairwise(edges), first)]


class Curve:
    """A value for each slot, and the area under them."""

    def __init__(self, slots: Slots, values: Sequence[float]) -> None:
        self._slots, self.values = slots, values
        self._areas = list(accumulate(map(mul, values, slots.lengths), initial=0.0))

    def area(self, until: float) -> float:
        slot = self._slots.index(until)
        return self._areas[slot] + self.values[slot] * (until - self._slots.times[slot])

    def mean(self, start: float, seconds: float) -> float:
        return sum(share * self.values[slot] for slot, share in self._slots.shares(start, start + seconds))

    def means(self, starts: range, seconds: float) -> list[float]:
        """Over so many seconds from the start of each of these slots."""
        times, areas, values, count = self._slots.times, self._areas, self.values, len(self.values)
        found = []
        for slot in starts:
            stop = times[slot] + seconds
            last = bisect_right(times, stop, 1, count) - 1
            area = areas[last] - areas[slot] + values[last] * (stop - times[last])
            found.append(values[slot] if last == slot else area / seconds)
        return found

    def reaches(self, area: float) -> float:
        """The last moment at which the area is no more than this."""
        slot = max(0, min(bisect_right(self._areas, area), len(self.values)) - 1)
        return self._slots.times[slot] + (area - self._areas[slot]) / (self.values[slot] or 1e-9)


def _even_cuts(now: float, end: float, finest: float, forecasts: Sequence[Forecast]) -> Iterator[float]:
    """Each falls on a row of a forecast if one is near, so that no slot blurs a change without need."""
    cut = now
    while True:
        step = max(finest, _GROWTH * (cut - now))
        aim = cut + step
        places = ((forecast.times, bisect_left(forecast.times, aim)) for forecast in forecasts)
        rows = [row for times, at in places for row in times[max(0, at - 1) : at + 1] if cut < row < aim + step / 2]
        cut = min(rows, key=lambda row: abs(row - aim), default=aim)
        if cut >= end:
            return
        yield cut


def _jumps(forecast: Forecast, now: float, end: float) -> Iterator[tuple[float, float]]:
    """How far each large change goes, as a share of its column's range, and when it comes."""
    first, last = max(1, bisect_right(forecast.times, now)), bisect_left(forecast.times, end)
    for column in (forecast.carbon, forecast.renewable or ()):
        values = column[first - 1 : last]
        if top := max(values, default=0.0):
            for row, (before, after) in enumerate(pairwise(values), first):
                if abs(after - before) > _JUMP * top:
                    yield abs(after - before) / top, forecast.times[row]
