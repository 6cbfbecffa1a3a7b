"""`towline run` on this machine."""

import json
import os
import pty
import select
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from support.commands import eventually, is_alive, lines_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "sweep"


def test_the_example_and_the_commands_that_follow_a_run(towline):
    shutil.copytree(EXAMPLE, towline.work, dirs_exist_ok=True, ignore=shutil.ignore_patterns("results", "logs"))
    status = towline.json("run", "sweep.sub")
    assert (status["bundle"], status["count"], status["states"]) == (1, 24, {"done": 24})
    assert len(list((towline.work / "results").iterdir())) == 24
    assert (towline.work / "results" / "football-40.txt").read_text().startswith("football at 40 degrees flies")
    assert towline("logs", "1.3").stdout == (towline.work / "logs" / "3.out").read_text()
    assert towline.json("pilots") == []
    towline("stop")
    expected = {"index": 23, "state": "done", "exit_code": 0, "attempts": 1, "site": "local", "reason": None}
    assert towline.json("tasks", 1)[-1].items() >= expected.items()
    assert "24 done" in towline("status").stdout


def test_a_failed_run_shows_the_first_error_and_the_next_repeats_only_failures(towline):
    ran = towline.work / "ran"
    script = f'echo $1 >>{ran}; echo "partial $1" >out$1; [ $1 = 0 ] || {{ echo "no luck in $1" >&2; exit 3; }}'
    job = towline.job(script, "arguments = $(Process)", "queue 3")
    assert towline("run", job, status=1).stderr.endswith("Error output of task 1.1:\n  no luck in 1\n")
    assert (towline.work / "out2").read_text() == "partial 2\n"
    towline.write("job.sh", f"#!/bin/sh\necho $1 >>{ran}; echo mended >out$1\n")
    assert towline.json("run", job)["bundle"] == 1
    assert (Counter(lines_of(ran)), (towline.work / "out2").read_text()) == ({"0": 1, "1": 2, "2": 2}, "mended\n")
    assert towline.json("run", job)["bundle"] == 2
    assert towline.json("run", job, "other=macro")["bundle"] == 3


def test_a_changed_file_asks_for_a_choice(towline):
    job = towline.job("exit $1", "arguments = $(Process)", "queue 2")
    towline("run", job, status=1)
    towline.job("exit $1", "arguments = 0", "queue 3")
    assert "--resume" in towline("run", job, status=2).stderr
    assert "now has 3 tasks" in towline("run", job, "--resume", status=2).stderr
    towline.job("exit $1", "arguments = 0\nrequest_memory = 10", "queue 2")
    towline("run", job, "--resume")
    assert [task["attempts"] for task in towline.json("tasks", 1)] == [1, 2]
    assert towline.json("run", job, "--fresh")["bundle"] == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_resumes_without_repeating_finished_tasks(towline, number):
    started, gate = towline.work / "started", towline.work / "gate"
    script = f"echo $1 $$ >>{started}; [ $1 -lt 4 ] || [ -e {gate} ] || sleep 500; echo $1"
    job = towline.job(script, "arguments = $(Process)\noutput = out$(Process)", "queue 8")
    run = towline.start("run", job, "--cpus", 2)

    def blocked():
        return [line[0] for line in lines_of(started) if line[0] >= "4"]

    eventually(lambda: len(blocked()) == 2)
    eventually(lambda: towline.json("status", 1)["states"].get("done") == len(lines_of(started)) - 2)
    interrupted = blocked()
    assert "another `towline run`" in towline("run", job, status=1).stderr
    run.send_signal(number)
    assert run.wait() == (130 if number == signal.SIGINT else -number)
    eventually(lambda: not any(is_alive(line.split()[1]) for line in lines_of(started)))
    gate.touch()
    assert towline.json("run", job)["bundle"] == 1
    assert Counter(line[0] for line in lines_of(started)) == Counter([*"01234567", *interrupted])
    assert [lines_of(towline.work / f"out{index}") for index in range(8)] == [[str(index)] for index in range(8)]


def test_no_large_blob_is_kept_once_it_is_home(towline):
    (towline.work / "in").write_bytes(os.urandom(3 << 20))
    towline("run", towline.job("cat in; tr a b <in >big", "transfer_input_files = in\noutput = out"))
    assert (towline.work / "big").stat().st_size == (towline.work / "out").stat().st_size == 3 << 20
    assert [path for path in (towline.home / "broker" / "blobs").rglob("*") if path.is_file()] == []
    assert len(towline.json("logs", "1.0")["stdout"]) > 1 << 20
    (towline.work / "out").unlink()
    assert f"written to {towline.work}/out" in towline("logs", "1.0", status=2).stderr


@pytest.mark.parametrize(
    "settings, message",
    [
        (
            "transfer_input_files = dta.txt",
            r"job.sub:2:24: the input {work}/dta.txt does not exist\nDid you mean data.txt?",
        ),
        (
            "request_memory = 900TB",
            "job.sub:2:18: nothing can run 2 tasks: asks 900 TB of memory; the largest pilot has",
        ),
        (
            "requirements = HasStaging",
            "job.sub:2:16: nothing can run 2 tasks: the requirement HasStaging rules out 1 pilot",
        ),
        ("initialdir = nowhere", "job.sub:2:14: the initialdir {work}/nowhere does not exist"),
        ("output = .", "job.sub:2:10: {work} is a folder"),
        ("output = data.txt/out", "job.sub:2:10: cannot write {work}/data.txt/out"),
        ("container_image = tools.def", "job.sub:2:19: tools.def is a definition, not an image"),
        ("container_image = job.sh", "job.sub:2:19: job.sh is text, not an image"),
        (
            "container_image = docker://127.0.0.1:1/BB:1",
            "job.sub:2:19: docker://127.0.0.1:1/BB:1 is not the name of an image",
        ),
        ("transfer_output_files = *.csv", "job.sub:2:25: the output *.csv is a pattern"),
        (
            "executable = /usr/bin/mpiexec.mpich\nmpi_ranks = 2",
            "job.sub:2:14: mpiexec.mpich would be started once for each rank, so the whole job would run 2 times",
        ),
        ("this is no statement", "job.sub:2"),
    ],
)
def test_bad_input_gets_one_message_and_submits_nothing(towline, settings, message):
    towline.write("data.txt", "")
    towline.write("tools.def", "Bootstrap: localimage\nFrom: other.sif\n")
    error = towline("run", towline.job("true", settings, "queue 2"), status=2).stderr
    assert error.startswith("error: " + message.format(work=towline.work).replace(r"\n", "\n"))
    assert error.count("error:") == 1
    assert towline.json("status") == towline.json("pilots") == []


def test_a_script_saved_for_windows_is_refused(towline):
    job = towline.job("true")
    (towline.work / "job.sh").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    assert "dos2unix job.sh" in towline("run", job, status=2).stderr


def test_a_dry_run_needs_no_broker_and_only_warns(towline):
    towline.write("job.sub", "executable = absent\narguments = $(Cluster) $(Process) $(x)\nqueue 2\n")
    done = towline("submit", "job.sub", "x=y", "--dry-run", "--json")
    document = json.loads(done.stdout)
    assert (document["count"], document["tasks"][1]["args"]) == (2, ["1", "1", "y"])
    assert "warning: job.sub:1:14: the executable" in done.stderr
    assert not towline.home.exists()


def test_a_run_whose_tasks_are_all_held_says_why(towline):
    error = towline("run", towline.job("exit 4", "on_exit_hold = ExitCode == 4"), status=1).stderr
    assert "1 task held (1.0): on_exit_hold is true: ExitCode == 4" in error


def test_a_terminal_gets_a_progress_bar(towline):
    ours, theirs = pty.openpty()
    argv = [*towline.program, "run", towline.job("sleep 0.5", queue="queue 2")]
    run = subprocess.Popen(argv, cwd=towline.work, env=towline.env | {"TERM": "xterm"}, stdout=theirs, stderr=theirs)
    screen = b""
    while run.poll() is None or select.select([ours], [], [], 0)[0]:
        screen += os.read(ours, 65536) if select.select([ours], [], [], 0.1)[0] else b""
    os.close(ours)
    os.close(theirs)
    assert run.returncode == 0
    assert b"2/2" in screen
    assert screen.endswith(b"Bundle 1 (job.sub), 2 tasks: 2 done\r\n")


def test_a_rerun_replaces_what_failed_attempts_left_under_a_shared_name(towline):
    script = f"[ -e {towline.work}/mended ] && echo good >summary || {{ echo bad $TOWLINE_TASK >summary; exit 1; }}"
    job = towline.job(f"{script}; seq 100000 >&2", "error = err$(Process)", "queue 3")
    towline("run", job, status=1)
    assert len(list(towline.work.glob("summary*"))) == 3
    (towline.work / "mended").touch()
    assert "warning" not in towline("run", job).stderr
    assert {path.name: path.read_text() for path in towline.work.glob("summary*")} == {"summary": "good\n"}


def test_the_end_of_a_large_error_output_is_shown(towline):
    job = towline.job("seq 200000 >&2; echo THE ERROR >&2; exit 3", "error = err")
    assert towline("run", job, status=1).stderr.endswith("  200000\n  THE ERROR\n")


def test_a_fresh_run_leaves_no_older_outputs_to_fetch(towline):
    job = towline.job(f"while [ ! -e {towline.work}/gate ]; do sleep 0.05; done; echo old >result")
    pilot = towline.start_pilot()
    run = towline.start("run", job, "--cpus", 1)
    eventually(lambda: "Running bundle" in run.log.read_text())
    run.kill()
    (towline.work / "gate").touch()
    eventually(lambda: towline.json("status", 1)["states"] == {"done": 1})
    pilot.terminate()
    towline("run", towline.job("echo new >result"), "--fresh")
    towline("fetch", 1)
    assert lines_of(towline.work / "result") == ["new"]


def test_a_run_waits_for_periodic_release(towline):
    rules = "on_exit_hold = ExitCode != 0\nperiodic_release = NumJobStarts < 5 && time() - EnteredCurrentStatus > 1"
    towline("run", towline.job("test $TOWLINE_ATTEMPT = 2", rules))
    assert towline.json("tasks", 1)[0]["attempts"] == 2
