"""N10: an hour of clock skew, or a jump of an hour, changes no lease or liveness decision."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import httpx
import pytest

from chaos.processes import command_of, generations
from support.commands import eventually, lines_of
from towline_pilot.zipapp import build_zipapp

HOUR = 3600
WALL_TIME = 1800
# Far less than an hour, and far more than the test takes.
SLACK = 600


class ShiftedClock:
    def __init__(self, path, shift):
        self._path = path
        folders = [str(Path(__file__).parents[1] / "support/shifted_clock"), os.environ.get("PYTHONPATH")]
        self.env = {"CLOCK_SHIFT": str(path), "PYTHONPATH": os.pathsep.join(filter(None, folders))}
        self.set(shift)

    def set(self, shift):
        self._path.with_suffix(".new").write_text(str(shift))
        self._path.with_suffix(".new").replace(self._path)


@contextlib.contextmanager
def running_pilot(towline, api, name, clock):
    """`towline pilot` would keep PYTHONPATH from it."""
    zipapp = towline.home / f"{name}.pyz"
    zipapp.write_bytes(build_zipapp())
    options = [f"--url={towline.broker['url']}", "--token-file=-", f"--host={name}", f"--walltime={WALL_TIME}"]
    argv = [sys.executable, zipapp, *options, "--cpus=1", "--tether"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, env=towline.env | clock.env, bufsize=0) as pilot:
        pilot.stdin.write(f"{api.post('pilot-tokens', json={}).json()}\n".encode())
        yield pilot


def start_broker(towline, clock, lease):
    broker = towline.start("broker", "--port", 0, "--lease", lease, **clock.env)
    eventually(lambda: "Serving at" in broker.log.read_text())
    login = json.loads((towline.home / "login.json").read_text())
    headers = {"Authorization": f"Bearer {login['token']}"}
    return broker, httpx.Client(base_url=f"{login['url']}/v1/", headers=headers, trust_env=False, timeout=90)


def test_tasks_run_once_and_times_stay_sane_through_skew_and_jumps(towline, tmp_path):
    clocks = {name: ShiftedClock(tmp_path / name, shift) for name, shift in (("ahead", HOUR), ("behind", -HOUR))}
    own = ShiftedClock(tmp_path / "broker", 0)
    # Longer than the test, and shorter than a jump.
    broker, api = start_broker(towline, own, f"{SLACK}s")
    script = f"echo $TOWLINE_TASK >>{towline.work}/started; until [ -e {towline.work}/gate ]; do sleep 0.1; done"
    settings = f"log = job.log\nperiodic_hold = JobStatus == 2 && time() - JobCurrentStartDate > {SLACK}"
    with api, contextlib.ExitStack() as stack:
        pilots = [stack.enter_context(running_pilot(towline, api, *each)) for each in clocks.items()]
        eventually(lambda: len(api.get("pilots").json()) == 2)
        towline("submit", towline.job(script, settings, "queue 4"))
        eventually(lambda: api.get("bundles/1").json()["states"].get("running") == 2)
        for jumps, shift in enumerate((HOUR, 0, -HOUR, 0), 1):
            own.set(shift)
            clocks["ahead"].set(HOUR - shift)
            clocks["behind"].set(-HOUR - shift)
            eventually(lambda jumps=jumps: broker.log.read_text().count("the clock was set") == jumps)
            first, second = api.get("pilots").json()
            assert all(WALL_TIME - SLACK < pilot["time_left"] < WALL_TIME for pilot in (first, second))
        (towline.work / "gate").touch()
        towline("wait", 1)
        assert [pilot.poll() for pilot in pilots] == [None, None]
        tasks = api.get("bundles/1/tasks").json()
    assert sorted(lines_of(towline.work / "started")) == ["0", "1", "2", "3"]
    assert {task["host"] for task in tasks} == {"ahead", "behind"}
    assert all(task["attempts"] == 1 and 0 <= task["runtime"] < SLACK for task in tasks)
    stamps = [line[18:37] for line in lines_of(towline.work / "job.log") if line[:3].isdigit()]
    assert len(stamps) == 12
    assert all(abs(datetime.fromisoformat(stamp).timestamp() - time.time()) < SLACK for stamp in stamps)


@pytest.mark.thorough
def test_a_dead_pilot_is_given_up_though_it_was_ahead_and_the_broker_is_set_back(towline, tmp_path):
    own = ShiftedClock(tmp_path / "broker", 0)
    _, api = start_broker(towline, own, "1s")
    with api, running_pilot(towline, api, "ahead", ShiftedClock(tmp_path / "ahead", HOUR)) as guardian:
        eventually(lambda: api.get("pilots").json())
        pilot = next(pid for pid in generations(guardian.pid)[0] if "ahead.pyz" in command_of(pid))
        os.kill(pilot, signal.SIGSTOP)
        try:
            own.set(-HOUR)
            eventually(lambda: api.get("pilots").json() == [])
        finally:
            os.kill(pilot, signal.SIGCONT)
        eventually(lambda: api.get("pilots").json())
