"""The times at which an owner lends a machine."""

from __future__ import annotations

import re
import time

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_TIME = r"([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])"


class Hours:
    """Spans of every day, and whole days, in local time: `19:00-07:00,sat,sun`."""

    def __init__(self, text: str) -> None:
        self._words = [word.strip() for word in text.lower().split(",")]
        self._spans = [_span(word) for word in self._words if word not in _DAYS]

    def __str__(self) -> str:
        return ", ".join(self._words)

    def include(self, moment: time.struct_time) -> bool:
        minute = 60 * moment.tm_hour + moment.tm_min
        return _DAYS[moment.tm_wday] in self._words or any(
            start <= minute < end if start < end else not end <= minute < start for start, end in self._spans
        )


def _span(word: str) -> tuple[int, int]:
    match = re.fullmatch(f"{_TIME}-{_TIME}", word)
    if not match:
        raise ValueError(f"{word!r} is neither a span of time nor a day; write it like 19:00-07:00,sat,sun")
    start, end = 60 * int(match[1]) + int(match[2]), 60 * int(match[3]) + int(match[4])
    if start == end:
        raise ValueError(f"{word!r} ends as it starts; for the whole day, write 00:00-24:00")
    return start, end
