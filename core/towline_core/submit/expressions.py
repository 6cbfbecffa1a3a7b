"""ClassAd expressions where the submit language uses them."""

import math
import re
from typing import Any

from towline_core import classad
from towline_core.errors import InputError
from towline_core.submit.lines import excerpt

_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")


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


def number(text: str) -> int | float:
    """The number that a text is, or computes."""
    if _INTEGER.fullmatch(text):
        return int(text)  # decimal even with leading zeros, unlike in an expression
    value = evaluate(text)
    if isinstance(value, int | float) and math.isfinite(value):
        return value
    raise InputError(f"{excerpt(text)} is not a number", fix="Give a number, or arithmetic such as 4 * 1024.")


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
