"""Testing and changing a value's type."""

from datetime import datetime, timedelta

from towline_core.classad.functions.convert import as_real, as_text, truncate
from towline_core.classad.functions.registry import builtin, pass_error, pass_undefined
from towline_core.classad.scope import Scope
from towline_core.classad.values import ERROR, UNDEFINED, Value, truth


def _register_test(name: str, kind: type) -> None:
    builtin(name)(lambda value: type(value) is kind)


builtin("isUndefined")(lambda value: value is UNDEFINED)
builtin("isError")(lambda value: value is ERROR)
_register_test("isBoolean", bool)
_register_test("isInteger", int)
_register_test("isReal", float)
_register_test("isString", str)
_register_test("isList", list)
_register_test("isClassAd", Scope)
_register_test("isAbsTime", datetime)
_register_test("isRelTime", timedelta)

builtin("string", pass_error, pass_undefined)(as_text)
builtin("debug")(lambda value: value)


@builtin("int", pass_undefined)
def _int(value: Value) -> Value:
    if isinstance(value, int):
        return int(value)
    number = as_real(value)
    return ERROR if number is None else truncate(number)


@builtin("real", pass_undefined)
def _real(value: Value) -> Value:
    number = as_real(value)
    return ERROR if number is None else number


@builtin("bool")
def _bool(value: Value) -> Value:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower(), UNDEFINED)
    return bool(value) if isinstance(value, timedelta) else truth(value)
