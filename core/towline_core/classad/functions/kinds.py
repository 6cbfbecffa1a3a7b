"""Testing a value's type."""

from datetime import datetime, timedelta

from towline_core.classad.functions.registry import builtin
from towline_core.classad.scope import Scope
from towline_core.classad.values import ERROR, UNDEFINED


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
