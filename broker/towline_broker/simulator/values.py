"""Checks for the values in a scenario file."""

from collections.abc import Callable, Mapping
from typing import Any

from towline_broker.simulator.chance import Between, LogNormal, Spread, Weibull
from towline_core.errors import did_you_mean
from towline_core.site_file import with_unit
from towline_core.site_values import Value
from towline_wire.units import parse_duration, parse_size

_LONGEST = 3650 * 86400.0
_MOST_DEVIATIONS = 10


def checked(table: Value, checks: Mapping[str, Callable[[Value], Any]], **required: str) -> dict[str, Any]:
    """The table's values after their checks. `required` gives an example of each key that must be there."""
    fields = {}
    for key, value in table.table().items():
        if key not in checks:
            raise value.error(f"unknown key {key!r}", did_you_mean(key, checks) or f"Here go {', '.join(checks)}.")
        fields[key] = checks[key](value)
    for key, example in required.items():
        if key not in fields:
            raise table.error(f"{table.key if table.path else 'this scenario'} has no {key}", f"Add {example}.")
    return fields


def number(most: float, example: str) -> Callable[[Value], float]:
    def check(value: Value) -> float:
        if type(value.raw) not in (int, float) or not 0 <= value.raw <= most:
            raise value.must_be(f"a number from 0 to {most:,.10g}", example)
        return float(value.raw)

    return check


share = number(1, "0.2")


def duration(value: Value) -> float:
    seconds = with_unit(value, parse_duration, ("m", "h"))
    if seconds > _LONGEST:
        raise value.must_be("a duration of at most ten years", '"2h"')
    return seconds


def size(value: Value) -> int:
    return int(with_unit(value, parse_size, ("MB", "GB")))


def durations(value: Value, family: type[LogNormal | Weibull] = LogNormal) -> Spread:
    """One duration, a range, or a mean and a deviation."""
    if not isinstance(value.raw, dict):
        return _range(value, duration, '["30m", "2h"]')
    given = checked(value, {"mean": duration, "deviation": duration}, mean='mean = "45m"', deviation='deviation = "9m"')
    if given["deviation"] > _MOST_DEVIATIONS * given["mean"]:
        raise value.error(f"{value.key} deviates by over {_MOST_DEVIATIONS} times its mean", "Check both units.")
    return family(**given) if given["deviation"] else Between(given["mean"], given["mean"])


def counts(value: Value) -> Between:
    return _range(value, lambda each: each.count(1), "[4, 16]")


def _range(value: Value, check: Callable[[Value], float], example: str) -> Between:
    ends = value.each(check, example) if isinstance(value.raw, list) else (check(value),) * 2
    if len(ends) != 2 or ends[0] > ends[1]:
        raise value.must_be("one value, or the lowest and then the highest", example)
    return Between(*ends)
