"""Requests as a submit file spells them."""

import math

from towline_wire.units import GB, MB

_ROUND_NUMBERS = (1, 1.5, 2, 3, 4, 5, 6, 8, 10)


def round_size(size: float) -> int:
    """The next round size above it."""
    unit = GB if size > 800 * MB else MB
    amount = max(size / unit, 1)
    decade = 10 ** math.floor(math.log10(amount))
    return int(next(number * decade for number in _ROUND_NUMBERS if number * decade >= amount) * unit)


def size_text(size: int) -> str:
    return f"{size // GB}GB" if size % GB == 0 else f"{size // MB}MB"


def duration_text(seconds: float) -> str:
    unit, name = (3600, "h") if seconds >= 7200 else (60, "m") if seconds >= 120 else (1, "s")
    return f"{max(1, round(seconds / unit))}{name}"
