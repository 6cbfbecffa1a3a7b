"""A few seeds of what `make fault-seeds` runs in their thousands."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from simulation.world import simulate
from support.order import seeds
from towline_broker.tasks.ledger import Ledger


@pytest.mark.parametrize("seed", seeds(24, usual=12))
def test_the_invariants_hold(seed):
    outcome = simulate(seed)
    assert outcome.failure is None, outcome.report()


def test_a_seed_replays_exactly_in_another_process_whatever_ran_before():
    simulate(2)
    outcome = simulate(1)
    environment = os.environ | {"PYTHONHASHSEED": "12345", "PYTHONPATH": str(Path(__file__).parents[1])}
    replay = subprocess.run([sys.executable, "-m", "simulation", "1"], env=environment, capture_output=True, text=True)
    assert replay.stdout == outcome.report(lines=None) + "\n", replay.stderr


def test_a_broker_that_spends_a_retry_on_a_lost_pilot_is_caught_with_a_seed_to_replay(monkeypatch):
    def close_attempt(ledger, task, result, real=Ledger.close_attempt):
        task.completions += result is None
        real(ledger, task, result)

    monkeypatch.setattr(Ledger, "close_attempt", close_attempt)
    caught = next(outcome for outcome in map(simulate, range(200)) if outcome.failure)
    assert "tries" in caught.failure
    assert caught.report().endswith(f"make fault-seeds SEEDS={caught.seed}")
