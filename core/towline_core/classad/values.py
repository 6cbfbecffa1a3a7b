"""ClassAd values, which are plain Python values, and how they read as truths and numbers."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from enum import Enum
from typing import Final, TypeAlias

INT_MIN = -(2**63)
INT_MAX = 2**63 - 1


class Special(Enum):
    """The two values that are not data: something is missing, or something is wrong."""

    UNDEFINED = "undefined"
    ERROR = "error"

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__

    def __bool__(self) -> bool:
        # `if evaluate(requirements)` must not take either for a match.
        return False


UNDEFINED: Final = Special.UNDEFINED
ERROR: Final = Special.ERROR

Value: TypeAlias = bool | int | float | str | Special | datetime | timedelta | Sequence["Value"] | Mapping[str, "Value"]


def truth(value: Value) -> bool | Special:
    """A value as a logical operator sees it: numbers count, strings do not."""
    if isinstance(value, (int, float)):
        return value != 0
    return UNDEFINED if value is UNDEFINED else ERROR


def is_true(value: Value) -> bool:
    """Whether this result of `Requirements` is a match."""
    return value is True or truth(value) is True


def as_number(value: Value) -> float | None:
    """This result of `Rank` as a number that can be sorted, if it is one. True counts as 1."""
    return float(value) if isinstance(value, (int, float)) and not math.isnan(value) else None


def wrap(number: int) -> int:
    """Integers have 64 bits and wrap around."""
    return number if INT_MIN <= number <= INT_MAX else (number - INT_MIN) % 2**64 + INT_MIN


def to_bytes(text: str) -> bytes:
    """HTCondor measures, cuts and matches strings as UTF-8 bytes, and knows letter case only in ASCII."""
    return text.encode(errors="replace")


def from_bytes(data: bytes) -> str:
    return data.decode(errors="replace")


def fold_case(text: str) -> str:
    return text.lower() if text.isascii() else from_bytes(to_bytes(text).lower())
