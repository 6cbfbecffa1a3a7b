"""Comparing version strings, in which 7.9 comes before 7.10."""

import operator
import re
from collections.abc import Callable

from towline_core.classad.functions.convert import as_text
from towline_core.classad.functions.registry import builtin, pass_error, pass_undefined
from towline_core.classad.scope import Run
from towline_core.classad.values import ERROR, UNDEFINED, Special, Value, to_bytes

_DIGITS = re.compile(rb"\d*")


@builtin("versioncmp", pass_undefined, pass_error)
def _compare(run: Run, left_value: Value, right_value: Value) -> int:
    """Not only the sign but the size of the result is HTCondor's: a difference of characters or of lengths."""
    left, right = to_bytes(as_text(left_value)) + b"\0", to_bytes(as_text(right_value)) + b"\0"
    run.spend(4 + min(len(left), len(right)) // 4)
    index = next((index for index, pair in enumerate(zip(left, right, strict=False)) if pair[0] != pair[1]), None)
    if index is None:
        return 0
    start = len(left[:index].rstrip(b"0123456789"))
    return _compare_numerals(_numeral(left, start), _numeral(right, start)) or left[index] - right[index]


def _numeral(text: bytes, start: int) -> bytes:
    found = _DIGITS.match(text, start)
    return found[0] if found else b""


def _compare_numerals(left: bytes, right: bytes) -> int:
    """More leading zeros come first, and without any, fewer digits. Zero leaves it to the differing character."""
    if not left or not right:
        return 0
    left_zeros, right_zeros = (len(digits) - len(digits.lstrip(b"0") or b"0") for digits in (left, right))
    return right_zeros - left_zeros if left_zeros or right_zeros else len(left) - len(right)


def _register_test(name: str, holds: Callable[[int, int], bool]) -> None:
    builtin(name, pass_undefined, pass_error)(lambda run, left, right: holds(_compare(run, left, right), 0))


_register_test("versionLT", operator.lt)
_register_test("versionLE", operator.le)
_register_test("versionEQ", operator.eq)
_register_test("versionGE", operator.ge)
_register_test("versionGT", operator.gt)


@builtin("version_in_range")
def _in_range(run: Run, version: Value, least: Value, most: Value) -> Value:
    if UNDEFINED in (least, most):
        return UNDEFINED
    if any(isinstance(value, Special) for value in (version, least, most)):
        return ERROR
    return _compare(run, least, version) <= 0 and _compare(run, version, most) <= 0
