"""Small helpers for messages."""

import time
from collections.abc import Sequence

from towline_wire.units import format_duration


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(names: Sequence[str], most: int = 5) -> str:
    """Such as `a, b, c and 4 more`."""
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def moment(when: float, now: float) -> str:
    """Such as `2031-05-04 09:00:00 CEST (in 2h)`."""
    distance = f"in {format_duration(when - now)}" if when >= now else f"{format_duration(now - when)} ago"
    return f"{time_of(when)} ({distance})"


def time_of(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(when))
