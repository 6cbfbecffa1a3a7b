"""What the comparison with HTCondor cannot reach: the clock, chance, and the deliberate differences."""

from datetime import UTC, datetime, timedelta

import pytest

from support.classad_oracle import describe
from towline_core.classad import ERROR, parse


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("pow(-2, 3)", -8),
        ("quantize(-4, 2)", -4),
        ('stringListMax("-1, -2")', -1),
        ("string({1 + 1})", "{ 2 }"),
        ('relTime("1+2:03:04")', timedelta(days=1, hours=2, minutes=3, seconds=4)),
        ('relTime("-2h 5s")', -timedelta(hours=2, seconds=5)),
        ('relTime("2:03")', timedelta(minutes=2, seconds=3)),
        ('relTime("soon")', ERROR),
        ('absTime("2020-01-02 03:04:05+01:00")', datetime(2020, 1, 2, 2, 4, 5, tzinfo=UTC)),
        ("absTime(1e18)", ERROR),
        ('regexp("^(?!a)", "b")', ERROR),
        ('regexpMember("(", {"a"})', ERROR),
        ('regexp("a$", "a\\n")', False),
        ('substr("\u00e9", 1)', "\ufffd"),
        ('userHome("root")', ERROR),
    ],
)
def test_deliberate_differences(text, value):
    assert describe(parse(text).evaluate()) == describe(value)


def test_every_clock_function_reads_the_given_time():
    text = '{int(currentTime()), int(absTime()), formatTime() == formatTime(90061), formatTime(time(), "%s")}'
    assert parse(text).evaluate(now=90061) == [90061, 90061, True, "90061"]
    assert parse("int(dayTime() - timeZoneOffset()) % 86400").evaluate(now=86400 * 100 + 43200) == 43200


def test_an_instant_stays_a_whole_second():
    assert parse("absTime(10) - relTime(0.5)").evaluate() == datetime(1970, 1, 1, 0, 0, 9, tzinfo=UTC)


def test_the_default_is_the_real_clock(monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1234.5)
    assert parse("time()").evaluate() == 1234


def test_random_stays_below_its_bound():
    draws = [parse("{random(3), random(2.0), random(), random(0)}").evaluate() for _ in range(200)]
    assert {whole for whole, *_ in draws} == {0, 1, 2}
    assert all(0 <= real < 2 and 0 <= unit < 1 and none is ERROR for _, real, unit, none in draws)
