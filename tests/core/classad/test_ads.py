from datetime import UTC, datetime, timedelta
from enum import IntEnum, StrEnum

import pytest

from support.classad_oracle import describe
from towline_core.classad import ERROR, UNDEFINED, Ad, as_number, format_value, is_true, parse

TASK = Ad(
    {
        "Side": "task",
        "Owner": "alice",
        "Wants": parse("Memory / 2"),
        "Loop": parse("TARGET.Loop"),
        "RequireGPUs": parse("Capability >= 7.5"),
    }
)
PILOT = Ad(
    {
        "Side": "pilot",
        "Memory": 8,
        "View": parse("{Side, MY.Side, TARGET.Side, Owner}"),
        "Loop": parse("TARGET.Loop"),
        "Gpu0": {"Capability": 8.0},
        "Gpu1": {"Capability": 6.1},
        "AvailableGPUs": parse("{Gpu0, Gpu1}"),
    }
)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("side", "task"),
        ("Wants", 4),
        ("MY.Memory", UNDEFINED),
        ("TARGET.Owner", UNDEFINED),
        ("View", ["pilot", "pilot", "task", "alice"]),
        ("TARGET.TARGET.Side", "task"),
        ("Loop", UNDEFINED),
        ("[a = Owner].a", "alice"),
        ("[a = Memory].a", UNDEFINED),
        ("[a = TARGET.Memory].a", 8),
        ("[Side = 1; a = {MY.Side, parent.Side}].a", [1, "task"]),
        ("Gpu0.Memory", 8),
        ('Gpu0["Memory"]', UNDEFINED),
        ("AvailableGPUs.Capability", [8.0, 6.1]),
        ("countMatches(MY.RequireGPUs, TARGET.AvailableGPUs)", 1),
        ("evalInEachContext(Owner =!= undefined, AvailableGPUs)", [True, True]),
        ("unparse(Wants)", "Memory / 2"),
        ("{unparse(Owner), unparse(nosuch), unparse(1)}", ['"alice"', "", ERROR]),
        ("[a = x + TARGET.y + b; b = Q; c = unresolved(a)].c", "Q,x,y"),
        ('{unresolved(Wants, "^mem"), unresolved(nosuch)}', [True, UNDEFINED]),
        ("{time(), CurrentTime, TARGET.CurrentTime}", [1000, 1000, 1000]),
    ],
)
def test_scopes(text, value):
    assert describe(parse(text).evaluate(TASK, PILOT, now=1000.9)) == describe(value)


def test_an_ad_evaluates_only_its_own_attributes():
    assert TASK.evaluate("wants", PILOT) == 4
    assert TASK.evaluate("Wants") is UNDEFINED
    assert TASK.evaluate("Memory", PILOT) is UNDEFINED


def test_lookup_does_not_evaluate():
    assert "WANTS" in TASK
    assert TASK.lookup("WANTS") == parse("Memory/2")
    assert TASK.lookup("Memory") is None


def test_updating_makes_a_copy():
    old = Ad({"a": 1, "b": parse("a + 1")})
    assert parse("MY").evaluate(old.updated({"A": 5, "c": 0})) == {"a": 5, "b": 6, "c": 0}
    assert old.evaluate("b") == 2


@pytest.mark.parametrize(
    ("stored", "value"),
    [
        (None, UNDEFINED),
        ((1, ("a",)), [1, ["a"]]),
        (IntEnum("Status", "IDLE").IDLE, 1),
        (StrEnum("State", "held").held, "held"),
        (datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC)),
        (2**63, ERROR),
        ({1: 2}, ERROR),
        (object(), ERROR),
    ],
)
def test_python_values(stored, value):
    assert describe(Ad({"a": stored}).evaluate("a")) == describe(value)


@pytest.mark.parametrize(
    ("value", "true", "number"),
    [(True, True, 1.0), (0, False, 0.0), (-0.5, True, -0.5), ("1", False, None), (UNDEFINED, False, None)],
)
def test_reading_requirements_and_rank(value, true, number):
    assert is_true(value) is true
    assert as_number(value) == number


def test_a_rank_of_nan_cannot_spoil_a_sort():
    assert as_number(float("nan")) is None


def test_format_value():
    value = {"a b": [True, 1.0, 'q"\\\n', UNDEFINED], "c": float("inf"), "d": timedelta(minutes=1)}
    assert format_value(value) == r"""['a b' = {true, 1.0, "q\"\\\n", undefined}; c = real("INF"); d = relTime(60.0)]"""
