"""What came of reading a site's forecast, in a form that can be sent and stored; and a watch on its file."""

import math
import os
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from towline_core.errors import InputError
from towline_core.forecast import Forecast
from towline_core.forecast_file import read_forecast

# The past is kept for the accounts of tasks that are still running. The rows must fit in one request.
PAST_SECONDS = 3 * 86400.0
MOST_ROWS = 10_000

# A file that is being rewritten is absent, empty or cut short for a moment, which must not set waiting work off.
_SETTLING_SECONDS, _BROKEN_SECONDS = 0.5, 3.0
_REREAD_SECONDS = 3600.0  # for the rows of a long file that were not kept
_LONGEST_PROBLEM = 2000


@dataclass(frozen=True)
class Reading:
    forecast: Forecast | None = None
    problem: str | None = None  # why there is none

    @staticmethod
    def of(forecast: Forecast, now: float) -> "Reading":
        recent = forecast.since(now - PAST_SECONDS, len(forecast.times))
        return Reading(recent if len(recent.times) <= MOST_ROWS else recent.since(now, MOST_ROWS))

    @staticmethod
    def failed(error: InputError) -> "Reading":
        return Reading(problem=str(error)[:_LONGEST_PROBLEM])

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain

    @staticmethod
    def from_dict(data: object) -> "Reading":
        """Raises `InputError` for anything that no file could have said."""
        try:
            reading = msgspec.convert(data, Reading)
        except msgspec.ValidationError as error:
            raise InputError(f"this is not a forecast: {error}") from None
        if (reading.forecast and not _is_sound(reading.forecast)) or len(reading.problem or "") > _LONGEST_PROBLEM:
            raise InputError("this is not a forecast: its rows are too many, out of order or out of range")
        return reading


def _is_sound(forecast: Forecast) -> bool:
    times = forecast.times
    columns = [each for each in (times, forecast.carbon, forecast.price, forecast.renewable) if each is not None]
    return (
        0 < len(times) <= MOST_ROWS
        and all(len(values) == len(times) and all(abs(value) <= 1e11 for value in values) for values in columns)
        and all(time < later for time, later in pairwise(times))
        and min(*times, *forecast.carbon, *(forecast.renewable or ())) >= 0
    )


class ForecastWatch:
    def __init__(self, path: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self.path = path
        self._clock = clock
        self._seen = self._mark()
        self._seen_at, self._reread_at = -math.inf, math.inf
        self._told: object = ...

    @property
    def is_there(self) -> bool:
        return self._seen is not None

    def read(self) -> Reading:
        """At once. Raises `InputError` if the file is there, but wrong."""
        self._seen = self._told = self._mark()
        return self._read()

    def look(self) -> Reading | None:
        """None unless the file has changed, and has since been left alone."""
        mark, now = self._mark(), self._clock()
        if mark != self._seen:
            self._seen, self._seen_at = mark, now
        is_due = mark != self._told or now >= self._reread_at
        if not is_due or now - self._seen_at < _SETTLING_SECONDS:
            return None
        try:
            reading = self._read()
        except InputError as error:
            reading = Reading.failed(error)
        if reading.problem and now - self._seen_at < _BROKEN_SECONDS:
            return None
        is_cut = reading.forecast and len(reading.forecast.times) == MOST_ROWS
        self._told, self._reread_at = mark, now + _REREAD_SECONDS if is_cut else math.inf
        return reading

    def forget(self) -> None:
        """The last reading did not arrive, so the next look gives it again."""
        self._told = ...

    def _read(self) -> Reading:
        if not self.is_there:
            return Reading(problem=f"there is no file {self.path} that can be read")
        return Reading.of(read_forecast(self.path), time.time())

    def _mark(self) -> tuple[int, ...] | None:
        """None for what is no plain file: opening a pipe would wait for ever."""
        try:
            facts = self.path.stat()
        except OSError:
            return None
        is_readable = stat.S_ISREG(facts.st_mode) and os.access(self.path, os.R_OK)
        return (facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns) if is_readable else None
