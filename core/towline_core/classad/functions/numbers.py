"""Rounding, powers and random numbers."""

import math
import random
from collections.abc import Callable

from towline_core.classad.functions.convert import as_real, truncate
from towline_core.classad.functions.registry import builtin
from towline_core.classad.values import ERROR, Value, wrap

# HTCondor takes a smaller step for zero.
_LEAST_STEP = 1e-8


def _register_rounding(name: str, to_whole: Callable[[float], int]) -> None:
    @builtin(name)
    def _round(value: Value) -> Value:
        if type(value) is int:
            return value
        number = as_real(value)
        return ERROR if number is None else truncate(to_whole(number) if math.isfinite(number) else number)


_register_rounding("floor", math.floor)
_register_rounding("ceiling", math.ceil)
_register_rounding("ceil", math.ceil)
_register_rounding("round", round)


@builtin("pow")
def _pow(base: Value, exponent: Value) -> Value:
    real_base, real_exponent = as_real(base), as_real(exponent)
    if real_base is None or real_exponent is None:
        return ERROR
    power = _real_power(real_base, real_exponent)
    return truncate(power) if type(base) is int and type(exponent) is int and exponent >= 0 else power


def _real_power(base: float, exponent: float) -> float:
    """C's `pow`, which returns an infinity or NaN where Python's raises."""
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        if base < 0 and not exponent.is_integer():
            return math.nan
        return math.copysign(math.inf, base) if exponent % 2 == 1 else math.inf


@builtin("quantize")
def _quantize(value: Value, steps: Value) -> Value:
    number = as_real(value)
    if number is None:
        return ERROR
    step: Value = 0
    for step in steps if isinstance(steps, list) else [steps]:
        size = as_real(step)
        if size is None:
            return ERROR
        if isinstance(steps, list) and size >= number:
            return step
    return _round_up(value, number, step)


def _round_up(value: Value, number: float, step: Value) -> Value:
    size = as_real(step) or 0.0
    if abs(size) <= _LEAST_STEP:
        return value
    if type(value) is int and type(step) is int:
        return wrap(-(-value // step) * step)
    count = number / size
    return (math.copysign(math.ceil(count), count) if math.isfinite(count) else count) * size


@builtin("random")
def _random(bound: Value = 1.0) -> Value:
    if type(bound) is int and bound > 0:
        return random.randrange(bound)
    return random.random() * bound if isinstance(bound, float) and bound > 0 else ERROR
