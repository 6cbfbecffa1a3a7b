"""The times of a forecast: ISO 8601, and what spreadsheets turn that into."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

from towline_core.errors import InputError, Position

_FIX = "Write times like 2031-05-04T09:00:00Z, or 2031-05-04 09:00 in local time."
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WRITTEN = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?P<mark>[-/. ]) ?(?P<second>\d\d?|[a-z]{3,9})[-/., ] ?(?P<third>\d{1,4})"
    r"(?:(?:t|,? )(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<seconds>\d\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?)?"
    r" ?(?P<zone>z|utc|gmt)?(?P<offset>[-+]\d\d(?::?\d\d)?)?"
)
_NUMBER = re.compile(r"\d{5}(?:[.,]\d+)?|\d{10}(?:\.\d+)?")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_FIRST_YEAR, _LAST_YEAR = 1971, 2200
_WEEK = 7 * 86400.0


class Cell(NamedTuple):
    text: str
    place: Position

    def error(self, what: str, fix: str) -> InputError:
        shown = self.text if len(self.text) <= 40 else self.text[:37] + "..."
        return InputError(f"{shown!r} {what}", fix=fix, place=self.place)


def read_times(cells: Sequence[Cell], zone: tzinfo | None, now: float) -> list[float]:
    """Unix seconds. A time without an offset is in `zone`, or else local."""
    by_day, by_month = ([_time(cell.text, is_day_first) for cell in cells] for is_day_first in (True, False))
    possible = [times for times in ([by_day] if by_day == by_month else [by_day, by_month]) if all(times)]
    if not possible:
        likelier = max(by_day, by_month, key=lambda times: sum(map(bool, times)))
        raise cells[likelier.index(None)].error("is not a date and a time", _FIX)
    readings = [_seconds([time for time in times if time], zone) for times in possible]
    if len(readings) > 1:
        # Rows lie days apart and not months, and around today.
        shortest = min(max(times) - min(times) for times in readings)
        readings = [times for times in readings if max(times) - min(times) < shortest + _WEEK]
    if len(readings) > 1:
        readings = [times for times in readings if min(times) - _WEEK < now < max(times) + _WEEK]
    if len(readings) != 1:
        unclear = next(cell for cell, one, other in zip(cells, by_day, by_month, strict=True) if one != other)
        raise unclear.error("may have the day or the month first", _FIX)
    return readings[0]


def _seconds(times: list[datetime], zone: tzinfo | None) -> list[float]:
    """When clocks go back, an hour of local time comes twice."""
    seen: set[datetime] = set()
    seconds = []
    for time in times:
        seconds.append(time.replace(tzinfo=time.tzinfo or zone, fold=time in seen).timestamp())
        seen.add(time)
    return seconds


def _time(text: str, is_day_first: bool) -> datetime | None:
    with suppress(ValueError, OverflowError):
        time = _parsed(" ".join(text.removeprefix("'").split()), is_day_first)
        return time if _FIRST_YEAR <= time.year <= _LAST_YEAR else None
    return None


def _parsed(text: str, is_day_first: bool) -> datetime:
    if _NUMBER.fullmatch(text):
        number = float(text.replace(",", "."))
        if number >= 1e9:
            return datetime.fromtimestamp(number, UTC)
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86400))  # a cell that lost its format
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if not (written := _WRITTEN.fullmatch(text.lower())):
        raise ValueError(text)
    hour, seconds = int(written["hour"] or 0), float((written["seconds"] or "0").replace(",", "."))
    if written["half"] and hour <= 12:
        hour = hour % 12 + 12 * (written["half"] == "pm")
    offset = written["offset"] or ("Z" if written["zone"] else "")
    year, month, day = _date(written, is_day_first)
    start = datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}T00:00{offset}")
    minute = int(written["minute"] or 0)
    if (hour, minute, seconds) > (24, 0, 0) or minute > 59 or seconds >= 60:
        raise ValueError(text)
    return start + timedelta(hours=hour, minutes=minute, seconds=seconds)


def _date(written: re.Match[str], is_day_first: bool) -> tuple[int, int, int]:
    first, second, third = written["first"], written["second"], written["third"]
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif second.isalpha() or (first.isdigit() and (is_day_first or written["mark"] == ".")):
        day, month, year = first, second, third
    else:
        month, day, year = first, second, third
    number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
    return int(year) + 2000 * (len(year) == 2), number, int(day)
