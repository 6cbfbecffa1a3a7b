"""The conversions that functions apply to their arguments. They follow C, as HTCondor's do."""

import math
import re
from collections.abc import Mapping
from datetime import datetime, timedelta

from towline_core.classad.printer import format_name, format_non_finite, format_value, quote
from towline_core.classad.scope import Scope, settle
from towline_core.classad.values import INT_MAX, INT_MIN, Value, to_bytes

_LEADING_NUMBER = re.compile(
    r"""\s*+(?: (?P<hexadecimal>[-+]?0x(?:[\da-f]++\.?[\da-f]*+|\.[\da-f]++)(?:p[-+]?\d++)?)
              | [-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?|inf|nan))""",
    re.VERBOSE | re.ASCII | re.IGNORECASE,
)
_OCTAL = {code: f"\\{code:03o}" for code in range(128, 256)}


def as_real(value: Value) -> float | None:
    """A number, the number that a string starts with, or a time in whole seconds."""
    if isinstance(value, (int, float)):
        return float(value)
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, timedelta):
        return float(int(value.total_seconds()))
    found = _LEADING_NUMBER.match(value) if isinstance(value, str) else None
    if found is None:
        return None
    try:
        return float.fromhex(found[0]) if found["hexadecimal"] else float(found[0])
    except OverflowError:
        return -math.inf if found["hexadecimal"].startswith("-") else math.inf


def truncate(number: float) -> int:
    """Toward zero. What does not fit becomes the least integer, as it does for HTCondor on x86."""
    return int(number) if INT_MIN <= number <= INT_MAX else INT_MIN


def as_text(value: Value) -> str:
    """What `string()` gives."""
    if isinstance(value, str):
        return value
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds").replace("+00:00", "-00:00")
    if isinstance(value, timedelta):
        return clock_text(int(value.total_seconds()), width=2)
    return _written(value)


def clock_text(seconds: int, width: int) -> str:
    """`days+hh:mm:ss` without its leading zero fields. `width` pads a first field that is not days."""
    days, *clock = clock_fields(abs(seconds))
    while not days and len(clock) > 1 and not clock[0]:
        del clock[0]
    first = f"{days}+{clock[0]:02}" if days else f"{clock[0]:0{width}}"
    return "-" * (seconds < 0) + first + "".join(f":{field:02}" for field in clock[1:])


def clock_fields(seconds: int) -> tuple[int, int, int, int]:
    return seconds // 86400, seconds // 3600 % 24, seconds // 60 % 60, seconds % 60


def _written(value: Value) -> str:
    """HTCondor's own spelling of a value, which `strcat` and its like make visible."""
    match value:
        case float() if value:
            return f"{value:.15E}" if math.isfinite(value) else format_non_finite(value)
        case str():
            return quote(to_bytes(value).decode("latin-1"), '"').translate(_OCTAL)
        case list():
            return "{ " + ",".join(map(_written, value)) + " }"
        case Scope():
            return _written(settle(value, value.run))
        case Mapping():
            names = sorted(value, key=lambda name: (len(name), name.lower()))
            return "[ " + "; ".join(f"{format_name(name)} = {_written(value[name])}" for name in names) + " ]"
    return format_value(value)
