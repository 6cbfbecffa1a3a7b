"""Past times, as options give them and as listings show them."""

import contextlib
import re
import time
from datetime import datetime

from towline_core.errors import InputError
from towline_wire.units import parse_duration

_LONGEST_AGO = 1e11


def parse_past(option: str, text: str | None) -> float | None:
    """Unix seconds for a date. A duration becomes negative, and the broker counts it back on its own clock."""
    if text is None:
        return None
    text = text.strip()
    # A number alone could be a year as well as seconds, and 12:30:00 a time of day as well as a duration.
    if re.search("[a-zA-Z]$", text) or re.fullmatch("[0-9]+-[0-9:]{7,}", text):
        with contextlib.suppress(ValueError):
            return -min(max(parse_duration(text), 0.001), _LONGEST_AGO)
    with contextlib.suppress(ValueError, OverflowError, OSError):
        date = f"{text}-01" if re.fullmatch("[0-9]{4}-[0-9]{2}", text) else text
        return max(0.0, datetime.fromisoformat(date).timestamp())
    fix = "Write how long ago, such as 12h or 30d, or a date, such as 2031-05, 2031-05-04 or 2031-05-04T09:00."
    raise InputError(f"{option}: {text!r} is neither a duration nor a date", fix=fix)


def stamp(when: float | None, form: str = "%Y-%m-%dT%H:%M") -> str | None:
    """One word, in local time."""
    return None if when is None else time.strftime(form, time.localtime(when))
