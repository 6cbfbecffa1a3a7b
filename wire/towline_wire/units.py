"""Durations and sizes, as people write and read them."""

from __future__ import annotations

import math
import re

KB = 1 << 10
MB = 1 << 20
GB = 1 << 30
TB = 1 << 40

_NUMBER = r"(\d{1,20}(?:\.\d*)?|\.\d+)"
_SIZE = re.compile(_NUMBER + r"\s*(?:([kmgt])(?:i?b)?|(b))?", re.IGNORECASE)
_SIZE_UNITS = {"b": 1, "k": KB, "m": MB, "g": GB, "t": TB}
_CLOCK = re.compile(r"(?:(\d{1,5})-)?(\d{1,6}):([0-5]\d):([0-5]\d)")
_SPAN = re.compile(_NUMBER + r"\s*(days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s)\s*", re.IGNORECASE)
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse_size(text: str, bare_unit: int = MB) -> int:
    """Bytes in `512MB`, `4G` or `4 GiB`, all binary. A number without a unit counts in `bare_unit`."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a size; write it like 512MB or 4GB")
    unit = match[2] or match[3]
    return math.ceil(float(match[1]) * (_SIZE_UNITS[unit.lower()] if unit else bare_unit))


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `20m`, `1h30m`, `02:00:00` or `1-00:00:00`. A number without a unit is seconds."""
    stripped = text.strip()
    if re.fullmatch(_NUMBER, stripped):
        return float(stripped)
    clock = _CLOCK.fullmatch(stripped)
    if clock:
        return float(sum(int(field or 0) * unit for field, unit in zip(clock.groups(), _SECONDS.values())))
    if not stripped or _SPAN.sub("", stripped):
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 20m, 2h or 1-00:00:00")
    return sum(float(number) * _SECONDS[unit[0].lower()] for number, unit in _SPAN.findall(stripped))


def format_size(size: float) -> str:
    for name, unit in (("TB", TB), ("GB", GB), ("MB", MB), ("KB", KB)):
        if size >= unit:
            return f"{size / unit:.1f}".removesuffix(".0") + f" {name}"
    return f"{size:.0f} B"


def format_duration(seconds: float) -> str:
    """The two largest units, such as `1h30m`."""
    if seconds < 10:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    rest = round(seconds)
    spans: list[str] = []
    for name, unit in _SECONDS.items():
        amount, rest = divmod(rest, unit)
        if amount or spans:
            spans.append(f"{amount}{name}" if amount else "")
    return "".join(spans[:2])
