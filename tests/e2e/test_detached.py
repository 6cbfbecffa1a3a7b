"""`towline run --detach`, and the commands that come back to it."""

import contextlib
import json
import os
import pty
import signal
import subprocess

import pytest

from support.commands import eventually, is_alive, lines_of


@pytest.fixture(autouse=True)
def no_keeper_is_left(towline):
    yield
    for record in towline.home.glob("runs/*.json"):
        pid = json.loads(record.read_text())["pid"]
        if is_alive(pid):
            os.kill(pid, signal.SIGTERM)
            eventually(lambda pid=pid: not is_alive(pid))
    assert "Traceback" not in "\n".join(lines_of(towline.home / "detached.log"))


def gated_job(towline, ending="true", settings=""):
    script = f"echo $1 >>{towline.work}/started; until [ -e {towline.work}/gate ]; do sleep 0.05; done; echo $1"
    return towline.job(f"{script}; {ending}", f"arguments = $(Process)\noutput = out$(Process)\n{settings}", "queue 3")


def started(towline):
    return sorted(lines_of(towline.work / "started"))


def keeper(towline):
    (record,) = towline.home.glob("runs/*.json")
    return json.loads(record.read_text())["pid"]


def attach(towline, *command):
    process = towline.start(*command)
    eventually(lambda: "Ctrl-C stops watching" in process.log.read_text() or process.poll() is not None)
    assert process.poll() is None, process.log.read_text()
    return process


def test_it_survives_a_logout_and_the_same_command_attaches(towline):
    command = ("run", gated_job(towline), "--cpus", "2")
    ours, theirs = pty.openpty()
    login = ["sh", "-c", '"$@" >answer; echo $? >status; sleep 500', "-", *towline.program, *command]
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    with subprocess.Popen([*login, "--detach", "--json"], cwd=towline.work, env=towline.env, **streams) as shell:
        eventually(lambda: lines_of(towline.work / "status"))
        for descriptor in (ours, theirs):
            os.close(descriptor)
        for number in (signal.SIGHUP, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, number)
    assert lines_of(towline.work / "status") == ["0"]
    assert json.loads((towline.work / "answer").read_text()) == {"bundle": 1, "count": 3}
    eventually(lambda: len(started(towline)) == 2)
    assert towline(*command, "--detach").stdout.startswith("Bundle 1 (job.sub), 3 tasks: ")

    glance, watcher = attach(towline, *command), attach(towline, *command)
    glance.send_signal(signal.SIGINT)
    assert (glance.wait(), "Bundle 1 goes on" in glance.log.read_text()) == (130, True)
    (towline.work / "gate").touch()
    assert watcher.wait() == 0
    assert started(towline) == [lines_of(towline.work / f"out{index}")[0] for index in range(3)] == ["0", "1", "2"]
    assert towline.json("pilots") == []


def test_an_outcome_that_nobody_saw_is_shown_once_before_anything_runs_again(towline):
    ending = f"echo $1 >same; [ $1 != 1 ] || [ -e {towline.work}/mended ] || {{ echo no luck >&2; exit 3; }}"
    command = ("run", gated_job(towline, ending, "on_finish = echo $TOWLINE_RESULT >>finished"), "--detach")
    (towline.work / "gate").touch()
    towline(*command)
    eventually(lambda: not is_alive(keeper(towline)))
    assert (lines_of(towline.work / "out2"), lines_of(towline.work / "finished")) == (["2"], ["failed"])
    error = towline(*command[:-1], status=1).stderr
    assert "different files came back under one name" in error
    assert error.endswith("Error output of task 1.1:\n  no luck\n")
    assert started(towline) == ["0", "1", "2"]

    (towline.work / "mended").touch()
    assert towline.json(*command)["bundle"] == 1
    eventually(lambda: not is_alive(keeper(towline)))
    assert towline.json(*command)["states"] == {"done": 3}
    assert (started(towline), lines_of(towline.work / "finished")) == (["0", "1", "1", "2"], ["failed", "done"])
    assert towline.json(*command) == {"bundle": 2, "count": 3}


def test_a_killed_background_process_is_noticed_and_replaced_and_fresh_and_cancel_end_one(towline):
    command = ("run", gated_job(towline), "--cpus", 1)
    towline(*command, "--detach")
    watcher = attach(towline, *command)
    os.kill(keeper(towline), signal.SIGKILL)
    assert (watcher.wait(), "has ended early" in watcher.log.read_text()) == (1, True)
    assert "Resuming bundle 1" in towline(*command, "--detach").stderr
    replaced = keeper(towline)
    assert towline.json(*command, "--detach", "--fresh")["bundle"] == 2
    eventually(lambda: not is_alive(replaced))
    towline("cancel", 2)
    eventually(lambda: not is_alive(keeper(towline)))
    assert [each["states"] for each in towline.json("status")] == [{"cancelled": 3}] * 2
    assert towline.json("pilots") == []


def test_what_fits_nowhere_is_refused_in_the_foreground(towline):
    error = towline("run", towline.job("true", "request_memory = 900TB"), "--detach", status=2).stderr
    assert error.startswith("error: job.sub:2:18: nothing can run 1 task")
    assert towline.json("status") == towline.json("pilots") == list(towline.home.glob("runs/*.json")) == []
