"""The saver chooses an open interval from the broker's death rates and from what its last checkpoints cost."""

import time
from types import SimpleNamespace

import pytest

from towline_pilot.checkpoints import saver
from towline_wire.checkpoint_interval import FIRST_COST_SECONDS, USUAL_SECONDS, best_interval

RATE = 1 / 2700
ASKED = {"exit_code": 85, "signal": "SIGUSR1"}


@pytest.mark.parametrize(
    ("rules", "intervals"),
    [
        ({**ASKED, "risks": [(0, RATE)]}, [best_interval(cost, RATE) for cost in (FIRST_COST_SECONDS, 2 * 40)]),
        ({"interval": "auto", "risks": [(0, RATE)]}, [best_interval(cost, RATE) for cost in (FIRST_COST_SECONDS, 1)]),
        ({**ASKED, "interval": 600, "risks": [(0, RATE)]}, [600, 600]),
        (ASKED, [USUAL_SECONDS] * 2),
        ({"interval": "auto"}, [USUAL_SECONDS] * 2),
    ],
)
def test_the_intervals(tmp_path, monkeypatch, rules, intervals):
    clock, seen, saved = SimpleNamespace(now=time.monotonic()), [], []
    monkeypatch.setattr(saver, "time", SimpleNamespace(monotonic=lambda: clock.now))
    (tmp_path / "work").mkdir()
    (tmp_path / "work/state").write_text("step 1")
    plan = {"rules": rules, "saved": [], "has_files": True, "restarts": True, "has_peers": False, "requires": False}
    supervisor = SimpleNamespace(was_signalled=False, pause_until=lambda moment: False)
    kept = saver.Saver(plan, supervisor, str(tmp_path / "work"), {}, [], str(tmp_path / "spill"), saved.append)

    def program():
        """When it is asked, it takes 40 s to write its state."""
        while True:
            seen.append(kept.due - clock.now)
            if len(seen) == 2:
                return {"outcome": "exited", "exit_code": 0}
            clock.now = kept.due
            if kept.tend():
                clock.now += 40
                return {"outcome": "exited", "exit_code": 85}

    kept.run(program)
    assert (seen, len(saved)) == (pytest.approx(intervals, rel=1e-3), 1)
