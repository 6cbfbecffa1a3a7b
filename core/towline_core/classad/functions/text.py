"""Building, cutting and comparing strings."""

from itertools import dropwhile
from operator import not_

from towline_core.classad.functions.convert import as_text
from towline_core.classad.functions.registry import builtin, pass_error, pass_undefined, strings, typed
from towline_core.classad.scope import Run
from towline_core.classad.values import ERROR, UNDEFINED, Special, Value, fold_case, from_bytes, to_bytes

WHITESPACE = " \t\n\r\f\v"


@builtin("strcat")
def _strcat(*values: Value) -> Value:
    for value in values:
        if isinstance(value, Special):
            return value
    return "".join(map(as_text, values))


@builtin("join", pass_error)
def _join(run: Run, *values: Value) -> Value:
    if len(values) == 1 and isinstance(values[0], list):
        values = ("", *values)
    separator, *items = values or [""]
    if len(items) == 1 and isinstance(items[0], list):
        items = items[0]
    if ERROR in items:
        return ERROR
    pieces = [as_text(item) for item in items if item is not UNDEFINED]
    if not pieces and (items or separator is UNDEFINED):
        return UNDEFINED
    between = "" if separator is UNDEFINED else as_text(separator)
    run.spend_on_text(len(between) * len(pieces))
    # HTCondor writes no separator until it has written something else.
    return between.join(dropwhile(not_, pieces))


@builtin("toUpper", pass_error, pass_undefined)
def _to_upper(value: Value) -> Value:
    return from_bytes(to_bytes(as_text(value)).upper())


@builtin("toLower", pass_error, pass_undefined)
def _to_lower(value: Value) -> Value:
    return fold_case(as_text(value))


@builtin("substr", pass_undefined, typed(str, int, int))
def _substr(text: str, offset: int, length: int | None = None) -> Value:
    return from_bytes(to_bytes(text)[offset:][:length])


def _order(left: str, right: str) -> int:
    return (left > right) - (left < right)


@builtin("strcmp", pass_undefined, pass_error)
def _strcmp(left: Value, right: Value) -> Value:
    return _order(as_text(left), as_text(right))


@builtin("stricmp", pass_undefined, pass_error)
def _stricmp(left: Value, right: Value) -> Value:
    return _order(fold_case(as_text(left)), fold_case(as_text(right)))


@builtin("split", strings)
def _split(run: Run, text: str, delimiters: str = ", \t") -> Value:
    """A run of delimiters is one cut, but the same one twice, spaces aside, has an empty piece between."""
    run.spend(len(text) // 4 + len(delimiters) // 4)
    cuts = set(delimiters)
    pieces: list[str] = []
    start, last = 0, None
    for index, character in enumerate(text):
        if character not in cuts:
            last = None
            continue
        if start < index or character == last:
            run.spend(1)
            pieces.append(text[start:index])
        start, last = index + 1, last if character in WHITESPACE else character
    return [*pieces, text[start:]] if start < len(text) else pieces


@builtin("splitUserName", strings)
def _split_user_name(name: str) -> Value:
    user, _, domain = name.partition("@")
    return [user, domain]


@builtin("splitSlotName", strings)
def _split_slot_name(name: str) -> Value:
    slot, at, machine = name.partition("@")
    return [slot, machine] if at else ["", name]
