"""The operators that evaluate all of their operands. ERROR beats UNDEFINED, which beats a wrong type."""

import math
import operator
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, TypeAlias

from towline_core.classad.values import ERROR, INT_MAX, UNDEFINED, Special, Value, fold_case, truth, wrap

Binary: TypeAlias = Callable[[Value, Value], Value]

_NUMBERS = (int, float)
_TIMES = (datetime, timedelta)


def _failure(left: Value, right: Value) -> Special:
    missing = left is UNDEFINED or right is UNDEFINED
    return UNDEFINED if missing and left is not ERROR and right is not ERROR else ERROR


def _comparison(compare: Callable[[Any, Any], bool]) -> Binary:
    def apply(left: Value, right: Value) -> Value:
        if isinstance(left, str) and isinstance(right, str):
            return compare(fold_case(left), fold_case(right))
        if isinstance(left, _NUMBERS) and isinstance(right, _NUMBERS):
            return compare(left, right) if type(left) is type(right) else _compare_mixed(compare, left, right)
        if isinstance(left, _TIMES) and type(left) is type(right):
            return compare(left, right)
        return _failure(left, right)

    return apply


def _compare_mixed(compare: Callable[[Any, Any], bool], left: float, right: float) -> bool:
    """Python compares an integer with a real exactly; C rounds the integer first."""
    if isinstance(left, float) or isinstance(right, float):
        return compare(float(left), float(right))
    return compare(left, right)


def identical(left: Value, right: Value) -> Value:
    if type(left) is not type(right):
        return False
    if isinstance(left, datetime) and isinstance(right, datetime):
        return left == right and left.utcoffset() == right.utcoffset()
    return left == right if isinstance(left, (str, int, float, Special, timedelta)) else ERROR


def _different(left: Value, right: Value) -> Value:
    same = identical(left, right)
    return ERROR if same is ERROR else not same


def _arithmetic(
    on_integers: Callable[[int, int], int | Special],
    on_reals: Callable[[float, float], float | Special],
    on_times: Callable[[Any, Any], Value] | None = None,
) -> Binary:
    def apply(left: Value, right: Value) -> Value:
        if isinstance(left, int) and isinstance(right, int):
            whole = on_integers(left, right)
            return wrap(whole) if isinstance(whole, int) else whole
        if isinstance(left, _NUMBERS) and isinstance(right, _NUMBERS):
            real = on_reals(left, right)
            # HTCondor tests for overflow only on the positive side.
            return ERROR if real == math.inf else real
        if on_times and (isinstance(left, _TIMES) or isinstance(right, _TIMES)):
            return _time_arithmetic(on_times, left, right)
        return _failure(left, right)

    return apply


def _time_arithmetic(operate: Callable[[Any, Any], Value], left: Value, right: Value) -> Value:
    """Python allows the same pairs of types as HTCondor, but also booleans and a duration divided by a duration."""
    if isinstance(left, bool) or isinstance(right, bool):
        return ERROR
    try:
        result = operate(left, right)
    except (TypeError, ValueError, ArithmeticError):
        return _failure(left, right)
    if isinstance(result, datetime):
        # Instants are whole seconds, though durations need not be.
        return result.replace(microsecond=0)
    return result if isinstance(result, timedelta) else ERROR


def _quotient(left: int, right: int) -> int | Special:
    if right == 0:
        return ERROR
    size = abs(left) // abs(right)
    return min(size, INT_MAX) if (left < 0) == (right < 0) else -size


def _remainder(left: int, right: int) -> int | Special:
    if right == 0:
        return ERROR
    return abs(left) % abs(right) * (-1 if left < 0 else 1)


def divide_reals(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _bitwise(operate: Callable[[int, int], int]) -> Binary:
    def apply(left: Value, right: Value) -> Value:
        return wrap(operate(left, right)) if type(left) is int and type(right) is int else _failure(left, right)

    return apply


def _shift_right(number: int, places: int) -> int:
    return number >> (places % 64 if number >= 0 else max(0, min(places, 64)))


def _shift_in_zeros(number: int, places: int) -> int:
    return number >> places % 64 if number >= 0 else (number % 2**64 >> 1) >> (places - 1) % 64


BINARY: dict[str, Binary] = {
    "==": _comparison(operator.eq),
    "!=": _comparison(operator.ne),
    "<": _comparison(operator.lt),
    "<=": _comparison(operator.le),
    ">": _comparison(operator.gt),
    ">=": _comparison(operator.ge),
    "=?=": identical,
    "=!=": _different,
    "+": _arithmetic(operator.add, operator.add, operator.add),
    "-": _arithmetic(operator.sub, operator.sub, operator.sub),
    "*": _arithmetic(operator.mul, operator.mul, operator.mul),
    "/": _arithmetic(_quotient, divide_reals, operator.truediv),
    "%": _arithmetic(_remainder, lambda left, right: ERROR),
    "&": _bitwise(operator.and_),
    "|": _bitwise(operator.or_),
    "^": _bitwise(operator.xor),
    "<<": _bitwise(lambda number, places: number << places % 64),
    ">>": _bitwise(_shift_right),
    ">>>": _bitwise(_shift_in_zeros),
}


def _negate(value: Value) -> Value:
    if type(value) is int:
        return wrap(-value)
    if isinstance(value, timedelta):
        return _time_arithmetic(operator.mul, value, -1)
    return -value if isinstance(value, float) else _failure(value, value)


def _not(value: Value) -> Value:
    known = truth(value)
    return not known if isinstance(known, bool) else known


UNARY: dict[str, Callable[[Value], Value]] = {
    "-": _negate,
    "+": lambda value: value if type(value) in (int, float, timedelta) else _failure(value, value),
    "~": lambda value: ~value if type(value) is int else _failure(value, value),
    "!": _not,
}
