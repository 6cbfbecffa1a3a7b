"""`finish_by` and `optimize`, as people write them.

A deadline is one number: Unix seconds, or, if it is too small for that, seconds from the bundle's submission.
"""

import re
from contextlib import suppress
from datetime import datetime, timedelta

from towline_core.errors import InputError, did_you_mean
from towline_core.wording import moment
from towline_wire.units import parse_duration

_FIRST_TIME, _LAST_TIME = 1e9, 2.0**33
_GOALS = ("carbon",)
_FIX = "Give a duration such as 12h, a time of day such as 08:00, or a time such as 2031-05-04T09:00."


def parse_deadline(text: str, now: float) -> float:
    """A time of day is the next such, and a date alone is the end of that day. Both are local."""
    with suppress(ValueError, OverflowError, OSError):
        return _parsed(text.strip().strip("\"'").strip(), now)
    raise InputError(f"{text[:70]!r} is neither a duration nor a time", fix=_FIX)


def _parsed(text: str, now: float) -> float:
    if clock := re.fullmatch(r"(\d\d?):(\d\d)", text):
        today = datetime.fromtimestamp(now).replace(hour=int(clock[1]), minute=int(clock[2]), second=0, microsecond=0)
        return (today if today.timestamp() > now else today + timedelta(days=1)).timestamp()
    if not re.match(r"\d{4}-\d\d-\d\d", text):
        seconds = parse_duration(text)
    else:
        time = datetime.fromisoformat(re.sub(r" ?(utc|z)$", "Z", text, flags=re.IGNORECASE))
        # A time before the first must still be told from a duration.
        seconds = max((time + timedelta(days=len(text) == 10)).timestamp(), _FIRST_TIME)
    if not 0 < seconds < _LAST_TIME:
        raise ValueError(text)
    return seconds


def parse_goal(text: str) -> str | None:
    goal = text.strip().strip("\"'").lower()
    if goal not in (*_GOALS, "none", "false"):
        fix = did_you_mean(goal, _GOALS) or "Write optimize = carbon, or leave it out."
        raise InputError(f"{text[:70]!r} is not something to optimize", fix=fix)
    return goal if goal in _GOALS else None


def deadline_of(finish_by: float, submitted: float) -> float:
    """In Unix seconds."""
    return finish_by if finish_by >= _FIRST_TIME else submitted + finish_by


def lateness(finish_by: float, now: float) -> InputError | None:
    if deadline_of(finish_by, now) > now:
        return None
    when = "long ago" if finish_by == _FIRST_TIME else moment(finish_by, now)
    return InputError(f"finish_by has passed: it was {when}", fix=_FIX)


def lacking_deadline() -> InputError:
    fix = "Say how long the tasks may wait, such as with finish_by = 12h."
    return InputError("optimize = carbon needs finish_by", fix=fix)
