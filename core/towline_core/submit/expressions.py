"""ClassAd expressions where the submit language uses them."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeGuard

from towline_core import classad
from towline_core.errors import InputError
from towline_core.submit.columns import HOLE
from towline_core.submit.lines import excerpt

_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
_ARITHMETIC = re.compile(rf"(?:[-+*/%(). 0-9]|{HOLE.pattern})*")


def parse(text: str) -> classad.Expression:
    return classad.parse(text, old_syntax=True)


def standard_form(text: str) -> str:
    """In a submit file, a backslash escapes only a quote that does not end the text. Elsewhere it must be doubled."""
    return re.sub(r'\\(?!"(?!\Z))', r"\\\\", text)


def evaluate(text: str) -> Any:
    """The value of an expression on its own, or None if the text is no expression."""
    try:
        return parse(text).evaluate()
    except classad.ClassAdSyntaxError:
        return None


def _is_number(value: object) -> TypeGuard[int | float]:
    return isinstance(value, int | float) and math.isfinite(value)


def number(text: str) -> int | float:
    """The number that a text is, or computes."""
    if _INTEGER.fullmatch(text):
        return int(text)  # decimal even with leading zeros, unlike in an expression
    value = evaluate(text)
    if _is_number(value):
        return value
    raise InputError(f"{excerpt(text)} is not a number", fix="Give a number, or arithmetic such as 4 * 1024.")


@lru_cache(maxsize=256)
def formula(text: str) -> Callable[..., int | float] | None:
    """For plain arithmetic on numeric holes, `number` as a function of their values. It parses only once."""
    if not _ARITHMETIC.fullmatch(text) or HOLE.fullmatch(text):
        return None
    literals = HOLE.split(text)[::2]
    names = [f"x{place}" for place in range(len(literals) - 1)]

    def filled(values: Sequence[str]) -> str:
        return "".join(map(operator.add, literals, [*values, ""]))

    def compute(*digits: str) -> int | float:
        value = compiled.evaluate(classad.Ad(dict(zip(names, map(int, digits), strict=True))))
        return value if _is_number(value) else number(filled(digits))

    try:
        compiled = parse(filled(names))
    except classad.ClassAdSyntaxError:
        return None
    return compute


def integer(text: str) -> int:
    value = int(number(text))
    if abs(value) >= 2**63:
        raise InputError(f"{excerpt(text)} is too large", fix="Give a smaller number.")
    return value


def truth(text: str) -> bool | None:
    """What a text says if it is a boolean, a number or a constant condition."""
    word = text.lower()
    if word in ("true", "t", "yes", "false", "f", "no"):
        return word in ("true", "t", "yes")
    value = evaluate(text)
    return bool(value) if isinstance(value, int | float) else None
