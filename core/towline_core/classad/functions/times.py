"""The clock, instants and durations. Local time is that of the machine that evaluates."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone

from towline_core.classad.functions.convert import as_real, clock_fields, clock_text, truncate
from towline_core.classad.functions.registry import builtin, pass_undefined, typed
from towline_core.classad.scope import Run
from towline_core.classad.values import ERROR, UNDEFINED, Value

# What Python raises for a date or a duration that is malformed or out of its range.
_UNFIT = (ValueError, OverflowError, OSError)
_DURATION = re.compile(
    r"""\s*+(?P<sign>-?)\s*+ (?:(?P<days>\d++)\s*+[+d]\s*+)?
        (?:(?P<hours>\d++)\s*+(?:h|:(?=\s*+\d++\s*+:))\s*+)? (?:(?P<minutes>\d++)\s*+[m:]\s*+)?
        (?:(?P<seconds>\d++(?:\.\d*+)?)\s*+s?\s*+)?""",
    re.VERBOSE | re.ASCII | re.IGNORECASE,
)
# Field widths are left out: they would let a short format ask for gigabytes.
_PLACEHOLDER = re.compile(r"%[-_0^]?[A-Za-z%]")


@builtin("time")
def _time(run: Run) -> Value:
    return run.now()


@builtin("absTime")
def _abs_time(run: Run, when: Value | None = None, offset: Value | None = None) -> Value:
    if when is UNDEFINED and offset is None:
        return UNDEFINED
    instant = _instant(run.now() if when is None else when)
    if instant is None or offset is None:
        return instant or ERROR
    east = _duration(offset) if not isinstance(offset, str) else None
    try:
        return ERROR if east is None else instant.astimezone(timezone(timedelta(seconds=int(east.total_seconds()))))
    except _UNFIT:
        return ERROR


def _instant(value: Value) -> datetime | None:
    try:
        if isinstance(value, str):
            value = datetime.fromisoformat(value.strip()).replace(microsecond=0)
        if isinstance(value, datetime):
            return value if value.tzinfo else value.astimezone()
        seconds = None if isinstance(value, bool) else as_real(value)
        return None if seconds is None else datetime.fromtimestamp(int(seconds), UTC).astimezone()
    except _UNFIT:
        return None


def _duration(value: Value) -> timedelta | None:
    try:
        if isinstance(value, str):
            return _parse_duration(value)
        if isinstance(value, timedelta):
            return value
        seconds = None if isinstance(value, bool) else as_real(value)
        return None if seconds is None else timedelta(seconds=seconds)
    except _UNFIT:
        return None


def _parse_duration(text: str) -> timedelta | None:
    found = _DURATION.fullmatch(text)
    if found is None:
        return None
    fields = {unit: float(found[unit]) for unit in ("days", "hours", "minutes", "seconds") if found[unit]}
    return timedelta(**fields) * (-1 if found["sign"] else 1) if fields else None


@builtin("relTime", pass_undefined)
def _rel_time(value: Value) -> Value:
    duration = _duration(value)
    return ERROR if duration is None else duration


def _register_reading(name: str, read: Callable[[datetime], Value]) -> None:
    builtin(name)(lambda run: read(now) if (now := _instant(run.now())) else ERROR)


_register_reading("currentTime", lambda now: now)
_register_reading("dayTime", lambda now: now - now.replace(hour=0, minute=0, second=0))
_register_reading("timeZoneOffset", lambda now: now.utcoffset() or timedelta())


@builtin("formatTime", typed(object, str))
def _format_time(run: Run, when: Value | None = None, layout: str = "%c") -> Value:
    instant = _instant(run.now() if when is None else when)
    if instant is None or isinstance(when, (str, timedelta)):
        return ERROR
    run.spend(8 * layout.count("%"))
    return _PLACEHOLDER.sub(lambda found: _fill(found[0], instant), layout)


def _fill(placeholder: str, instant: datetime) -> str:
    # Python's %s ignores the instant's zone, and its %f is not C's.
    if placeholder == "%s":
        return str(int(instant.timestamp()))
    return placeholder if placeholder == "%f" else instant.strftime(placeholder)


@builtin("interval")
def _interval(value: Value) -> Value:
    seconds = as_real(value)
    return ERROR if seconds is None else clock_text(truncate(seconds), width=1)


@builtin("splitTime", pass_undefined)
def _split_time(run: Run, value: Value) -> Value:
    if isinstance(value, timedelta):
        return run.record(_duration_fields(value))
    instant = None if isinstance(value, str) else _instant(value)
    return ERROR if instant is None else run.record(_instant_fields(instant))


def _instant_fields(instant: datetime) -> dict[str, Value]:
    names = ("Year", "Month", "Day", "Hours", "Minutes", "Seconds")
    offset = int((instant.utcoffset() or timedelta()).total_seconds())
    return {"Type": "AbsoluteTime", **dict(zip(names, instant.timetuple(), strict=False)), "Offset": offset}


def _duration_fields(duration: timedelta) -> dict[str, Value]:
    """Only the first field that is not zero carries the sign."""
    total = duration.total_seconds()
    fields: list[float] = [*clock_fields(int(abs(total)))[:3], abs(total) % 60]
    if total < 0:
        fields[next(index for index, field in enumerate(fields) if field)] *= -1
    return {"Type": "RelativeTime", **dict(zip(("Days", "Hours", "Minutes", "Seconds"), fields, strict=True))}
