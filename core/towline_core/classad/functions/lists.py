"""Searching and summing lists."""

from collections.abc import Callable, Iterator
from functools import reduce

from towline_core.classad.functions.registry import builtin, pass_undefined, typed
from towline_core.classad.operators import BINARY, Binary, identical
from towline_core.classad.scope import Run, Scope
from towline_core.classad.values import ERROR, UNDEFINED, Value, to_bytes

_COMPARISONS = {
    **{operator: BINARY[operator] for operator in ("<", "<=", "==", "!=", ">", ">=")},
    "is": BINARY["=?="],
    "isnt": BINARY["=!="],
}


@builtin("size", pass_undefined)
def _size(value: Value) -> Value:
    if isinstance(value, str):
        return len(to_bytes(value))
    return len(value) if isinstance(value, (list, Scope)) else ERROR


def _compare_each(run: Run, compare: Binary, items: list[Value], wanted: Value) -> Iterator[Value]:
    if isinstance(wanted, str):
        run.spend_on_text(len(wanted) * len(items))
    return (compare(item, wanted) for item in items)


@builtin("member", pass_undefined, typed(object, list))
def _member(run: Run, wanted: Value, items: list[Value]) -> Value:
    if wanted is ERROR or isinstance(wanted, (list, Scope)):
        return ERROR
    return True in _compare_each(run, BINARY["=="], items, wanted)


@builtin("identicalMember")
def _identical_member(run: Run, wanted: Value, items: Value) -> Value:
    if items is UNDEFINED:
        return UNDEFINED
    if not isinstance(items, list) or isinstance(wanted, (list, Scope)):
        return ERROR
    return True in _compare_each(run, identical, items, wanted)


def _register_quantifier(name: str, decisive: bool) -> None:
    @builtin(name)
    def _quantify(run: Run, operator: Value, items: Value, wanted: Value) -> Value:
        if not isinstance(operator, str) or operator not in _COMPARISONS:
            return UNDEFINED if operator is UNDEFINED else ERROR
        if not isinstance(items, list):
            return UNDEFINED if items is UNDEFINED else ERROR
        for outcome in _compare_each(run, _COMPARISONS[operator], items, wanted):
            if outcome is UNDEFINED:
                return False
            if outcome is ERROR or outcome is decisive:
                return outcome
        return not decisive


_register_quantifier("anyCompare", decisive=True)
_register_quantifier("allCompare", decisive=False)


def _register_summary(name: str, summarize: Callable[[list[float]], Value], if_empty: Value) -> None:
    @builtin(name, pass_undefined, typed(list))
    def _summary(items: list[Value]) -> Value:
        numbers = [item for item in items if isinstance(item, (int, float))]
        if len(numbers) + items.count(UNDEFINED) < len(items):
            return ERROR
        return summarize(numbers) if numbers else if_empty


def _sum(numbers: list[float]) -> Value:
    first: Value = numbers[0]
    return reduce(BINARY["+"], numbers[1:], first)


def _extreme(pick: Callable[[list[float]], float], numbers: list[float]) -> Value:
    """A real if any of the numbers is."""
    if any(isinstance(number, float) for number in numbers):
        return float(pick(numbers))
    return int(pick(numbers)) if len(numbers) > 1 else numbers[0]


_register_summary("sum", _sum, 0)
_register_summary("avg", lambda numbers: BINARY["/"](_sum(numbers), float(len(numbers))), 0)
_register_summary("min", lambda numbers: _extreme(min, numbers), UNDEFINED)
_register_summary("max", lambda numbers: _extreme(max, numbers), UNDEFINED)
