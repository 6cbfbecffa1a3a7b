"""The broker that starts when it is needed, and the follower that brings outputs home."""

import json
import os
import signal
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import forks
from support.commands import eventually, is_alive, lines_of


@pytest.fixture
def towline(towline):
    towline.program = list(forks.STARTED)
    return towline


def test_commands_that_start_together_share_one_broker_which_keeps_its_port_and_token(towline):
    with ThreadPoolExecutor(3) as threads:
        numbers = threads.map(lambda job: towline.json("submit", job)["bundle"], [towline.job("true")] * 3)
    assert sorted(numbers) == [1, 2, 3]
    first, token = towline.broker, (towline.home / "token.json").read_text()
    assert towline.json("stop") == {"stopped": True}
    eventually(lambda: not is_alive(first["pid"]))
    assert towline.json("stop") == {"stopped": False}
    assert len(towline.json("status")) == 3
    assert (towline.broker["url"], (towline.home / "token.json").read_text()) == (first["url"], token)
    assert {stat.S_IMODE((towline.home / name).stat().st_mode) for name in ("token.json", "broker")} == {0o600, 0o700}


def test_it_leaves_when_no_work_can_progress_although_a_follower_waits(towline):
    done = towline("submit", towline.job("true"), TOWLINE_IDLE_EXIT="2")
    assert "warning: job.sub:3: nothing can run 1 task: no pilot is connected" in done.stderr
    eventually(lambda: not (towline.home / "broker.json").exists())
    assert towline.json("status", 1)["states"] == {"queued": 1}


@pytest.mark.thorough
def test_a_broker_on_another_login_node_is_respected_while_it_lives(towline):
    towline.home.mkdir()
    record = towline.home / "broker.json"
    record.write_text(
        json.dumps({"host": "login2", "pid": 1, "personal": True, "url": "http://127.0.0.1:1", "pin": None})
    )
    died = threading.Event()

    def beat():
        while not died.wait(0.1):
            os.utime(record)

    threading.Thread(target=beat).start()
    try:
        for command in ("status", "stop", "broker"):
            assert "is running on login2" in towline(command, status=1).stderr
    finally:
        died.set()
    assert towline.json("status") == []


def test_outputs_the_log_and_on_finish_arrive_without_anyone_waiting(towline):
    settings = "output = out$(Process)\nlog = logs/job.log\non_finish = (cat out?; echo $TOWLINE_RESULT) >>finished"
    towline("submit", towline.job("echo $TOWLINE_TASK; exit $TOWLINE_TASK", settings, "queue 2"))
    os.kill(towline.broker["pid"], signal.SIGKILL)
    towline.start_pilot("--cpus", 1)
    eventually(lambda: len(lines_of(towline.work / "finished")) == 3)
    eventually(lambda: not list(towline.home.glob("following/*/1")))
    towline("wait", 1, status=1)
    assert lines_of(towline.work / "finished") == ["0", "1", "failed"]
    log = lines_of(towline.work / "logs" / "job.log")
    assert [line[:17] for line in log if line[0] == "0"] == [
        *("000 (001.000.000)", "000 (001.001.000)"),
        *("001 (001.000.000)", "005 (001.000.000)", "001 (001.001.000)", "005 (001.001.000)"),
    ]
    assert "\t(1) Normal termination (return value 1)" in log


def test_the_follower_and_several_waits_deliver_each_event_once(towline):
    towline("submit", towline.job("echo $TOWLINE_TASK >same", "log = job.log", "queue 60"))
    waits = [towline.start("wait", 1) for _ in range(2)]
    towline.start_pilot("--cpus", 2)
    assert [wait.wait() for wait in waits] == [0, 0]
    assert sorted(int(path.read_text()) for path in towline.work.glob("same*")) == list(range(60))
    assert sum(line.startswith("005") for line in lines_of(towline.work / "job.log")) == 60
    assert "different files came back under one name" in "".join(wait.log.read_text() for wait in waits)


def test_it_outlives_the_pilot_that_started_it(towline):
    towline("pilot", "--idle-timeout", "1s")
    assert is_alive(towline.broker["pid"])


def test_an_interrupted_run_is_paused_until_it_is_released_to_the_pool(towline):
    script = f"echo $TOWLINE_TASK >>{towline.work}/started; [ -e {towline.work}/gate ] || sleep 500; echo done"
    finish = f"on_finish = {' '.join(towline.program)} fetch $TOWLINE_BUNDLE && cat out? >finished"
    run = towline.start("run", towline.job(script, f"output = out$(Process)\n{finish}", "queue 2"), "--cpus", 1)
    eventually(lambda: lines_of(towline.work / "started"))
    run.send_signal(signal.SIGINT)
    run.wait()
    (towline.work / "gate").touch()
    towline.start_pilot()
    assert "`towline release 1` gives it to the pool" in towline("wait", 1, status=1).stderr
    assert towline.json("release", 1)["changed"] == 2
    eventually(lambda: lines_of(towline.work / "finished") == ["done", "done"])
