"""Flexible work on a real Slurm, as examples/carbon shows it."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.commands import eventually
from towline_core.forecast_file import read_forecast
from towline_core.wording import time_of

pytestmark = pytest.mark.components

EXAMPLE = Path(__file__).parents[2] / "examples" / "carbon"


@pytest.fixture(autouse=True)
def on_the_cluster(towline, slurm):
    towline.env |= slurm.env
    shutil.copytree(EXAMPLE, towline.work, dirs_exist_ok=True, ignore=shutil.ignore_patterns("started.*"))
    yield
    slurm.run("scancel", "--me")
    eventually(lambda: slurm.jobs() == [])


def clean_in(towline, seconds):
    subprocess.run([sys.executable, "make_forecast.py", str(seconds)], cwd=towline.work, check=True)
    return read_forecast(towline.work / "grid.csv").times[-1]


def starts(towline, bundle):
    return [int((towline.work / f"started.{bundle}.{index}").read_text()) for index in range(3)]


def test_a_flexible_bundle_waits_for_a_clean_window_while_a_plain_one_runs(towline, slurm):
    window = clean_in(towline, 600)
    towline("site", "add", "cluster.toml")
    towline("submit", "flexible.sub")
    said = towline("why", 1).stdout
    assert f"3 tasks queued: waiting for cleaner power at site cluster, until {time_of(window)}" in said
    assert "480 g/kWh now, and 60 g/kWh then" in said
    assert towline.json("site", "show", "cluster")["jobs"] == slurm.jobs() == []

    towline("submit", "flexible.sub", "goal=none", "--wait")
    assert towline.json("status", 1)["states"] == {"queued": 3}
    assert [reason["until"] for reason in towline.json("why", 1)["reasons"]] == [window]

    window = clean_in(towline, 5)
    towline("wait", 1)
    assert max(starts(towline, 2)) < window <= min(starts(towline, 1))


@pytest.mark.thorough
def test_a_run_outlasts_the_wait_and_a_restart_of_its_broker(towline, slurm):
    window = clean_in(towline, 25)
    run = towline.start("run", "flexible.sub", "--site", "cluster.toml")
    eventually(lambda: "for cleaner power" in run.log.read_text())
    towline("stop")
    assert (slurm.jobs(), time.time() < window) == ([], True)
    assert run.wait(120) == 0, run.log.read_text()
    assert min(starts(towline, 1)) >= window


@pytest.mark.thorough
def test_an_agent_sends_its_forecast_when_it_changes(towline):
    clean_in(towline, 600)
    towline.start_broker()
    agent = towline.start("site", "agent", "cluster.toml")
    eventually(lambda: "Driving site" in agent.log.read_text())
    towline("submit", "flexible.sub")
    assert "waiting for cleaner power" in towline("why", 1).stdout
    (towline.work / "grid.csv").unlink()
    towline("wait", 1)
    assert "missing or unreadable" in towline("site", "show", "cluster").stdout
