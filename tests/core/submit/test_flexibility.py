"""`finish_by` and `optimize`."""

from datetime import UTC, datetime, timedelta

import pytest

from towline._submit.commands import flexibility
from towline.cli.steering import _changes
from towline_core.deadlines import deadline_of, parse_deadline
from towline_core.errors import InputError

NOON = datetime(2031, 5, 4, 12).timestamp()


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        *(("2h", 2), ("1-00:00:00", 24), ("7200", 2), ("18:00", 6), ("8:00", 20), ("2031-05-04", 12)),
        *(('"2031-05-04T15:00"', 3), (datetime.fromtimestamp(NOON + 3600, UTC).strftime("%F %R UTC"), 1)),
    ],
)
def test_a_deadline_is_a_duration_or_a_time(text, hours):
    assert deadline_of(parse_deadline(text, NOON), NOON) == NOON + hours * 3600


def test_items_may_differ(folder):
    tasks = folder.tasks("finish_by = $(due)\noptimize = $(goal)\nqueue due,goal from (\n1h Carbon\n2h none\n)")
    assert [(task["finish_by"], task["optimize"]) for task in tasks] == [(3600, "carbon"), (7200, None)]


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("finish_by = soon", "'soon' is neither a duration nor a time"),
        ("finish_by = 0", "neither"),
        ("finish_by = 25:00", "neither"),
        ("optimize = carbn\nfinish_by = 2h", "Did you mean carbon?"),
        ("optimize = cost\nfinish_by = 2h", "Write optimize = carbon"),
    ],
)
def test_wrong_values(folder, lines, said):
    error = folder.error(f"{lines}\nqueue")
    assert error.startswith("job.sub:2:")
    assert said in error


def test_what_stops_a_submission_and_what_only_warns(folder):
    (refusal,) = folder.read("optimize = carbon\nqueue").refusals
    assert (refusal.place.line, refusal.cause) == (2, "optimize = carbon needs finish_by")
    for past in ("2020-01-01T00:00", "1999-01-01"):
        assert "finish_by has passed" in folder.read(f"finish_by = {past}\nqueue").lateness.cause
    assert "Did you mean optimize?" in folder.read("finish_by = 2h\noptimise = carbon\nqueue").warnings[0]
    assert "optimize" not in folder.task("optimize = 3\narguments = -O$(optimize)")


def test_from_python_and_in_an_edit():
    then = datetime(2131, 5, 4, tzinfo=UTC)
    assert flexibility(then, "carbon") == {"finish_by": then.timestamp(), "optimize": "carbon"}
    assert flexibility(timedelta(days=2), None)["finish_by"] == 2 * 86400
    assert _changes({"optimize": "carbon"}) == {"optimize": "carbon"}
    assert _changes({"optimize": "none", "finish_by": ""}) == {"optimize": None, "finish_by": None}
    for wrong in (lambda: flexibility(None, "carbon"), lambda: _changes({"finish_by": "2020-01-01"})):
        with pytest.raises(InputError, match="finish_by"):
            wrong()
