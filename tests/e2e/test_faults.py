"""KILL of real processes, in mid-run."""

import contextlib
import os
import signal
import subprocess
from collections import Counter

import pytest

from support.commands import eventually, is_alive, lines_of, parent_of


def gated_job(towline, count, free):
    """Each task notes its start, and from index `free` on waits for the file `gate`, or for `gateINDEX`."""
    script = f"""echo $1 $$ >>{towline.work}/started
        while [ $1 -ge {free} ] && [ ! -e {towline.work}/gate ] && [ ! -e {towline.work}/gate$1 ]; do sleep 0.05; done
        echo $1 >result$1"""
    return towline.job(script, "arguments = $(Process)\nlog = job.log", f"queue {count}")


def kill(*pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):  # it has already followed the one before
            os.kill(pid, signal.SIGKILL)


def starts(towline):
    return [tuple(map(int, line.split())) for line in lines_of(towline.work / "started")]


def assert_one_result_each(towline, count):
    assert [lines_of(towline.work / f"result{index}") for index in range(count)] == [
        [str(index)] for index in range(count)
    ]
    ends = [line[:17] for line in lines_of(towline.work / "job.log") if line.startswith("005")]
    assert sorted(ends) == [f"005 (001.{index:03}.000)" for index in range(count)]


def test_a_run_survives_kill_of_its_broker_and_then_of_its_pilot(towline):
    """N11, for the personal broker."""
    run = towline.start("run", gated_job(towline, 60, free=20), "--cpus", 2)

    def blocked():
        return [pid for index, pid in starts(towline) if index >= 20]

    eventually(lambda: len(blocked()) == 2)
    first = towline.broker["pid"]
    os.kill(first, signal.SIGKILL)
    eventually(lambda: towline.json("status", 1)["states"].get("done") == len(starts(towline)) - 2)
    assert towline.broker["pid"] != first
    pilot = parent_of(parent_of(blocked()[0]))
    kill(parent_of(pilot), pilot)
    eventually(lambda: len(blocked()) == 4)
    (towline.work / "gate").touch()
    assert run.wait() == 0
    assert_one_result_each(towline, 60)
    assert sum(task["attempts"] for task in towline.json("tasks", 1)) <= len(starts(towline)) == 62


def test_tasks_finish_while_the_broker_is_down_for_three_leases_and_none_runs_again(towline):
    """N11: the same pilot re-attaches, its tasks go on, and each has one result."""
    broker = towline.start_broker("--lease", "2s")
    port = towline.broker["url"].rpartition(":")[2]
    pilot = towline.start_pilot("--cpus", 3)
    towline("submit", gated_job(towline, 6, free=0))
    early = towline.start("wait", 1)
    eventually(lambda: "3 running" in early.log.read_text() and len(starts(towline)) == 3)
    (before,) = towline.json("pilots")
    (lasting, lasting_pid), *brief = starts(towline)

    broker.kill()
    late = towline.start("wait", 1)
    for index, _ in brief:
        (towline.work / f"gate{index}").touch()
    eventually(lambda: not any(is_alive(pid) for _, pid in brief) and "Waiting for" in late.log.read_text())
    with pytest.raises(subprocess.TimeoutExpired):
        pilot.wait(6)

    towline.start_broker("--port", port)
    eventually(lambda: all((towline.work / f"result{index}").exists() for index, _ in brief))
    assert [each["pilot"] for each in eventually(lambda: towline.json("pilots"))] == [before["pilot"]]
    assert is_alive(lasting_pid) and not (towline.work / f"result{lasting}").exists()
    (towline.work / "gate").touch()
    assert early.wait() == late.wait() == 0
    assert_one_result_each(towline, 6)
    assert sorted(index for index, _ in starts(towline)) == list(range(6))
    assert [task["attempts"] for task in towline.json("tasks", 1)] == [1] * 6


@pytest.mark.parametrize(
    "victims", [("guardian",), ("pilot",), pytest.param(("guardian", "pilot"), marks=pytest.mark.thorough)]
)
def test_kill_of_a_pilot_leaves_no_descendant_and_its_task_runs_again(towline, victims):
    towline.start_broker("--lease", "4s")
    guardian = towline.start_pilot("--cpus", 1)
    script = f"[ -e {towline.work}/pids ] && exit; env -i setsid sleep 500 & echo $$ $! >{towline.work}/pids; wait"
    towline("submit", towline.job(script))
    task, orphan = eventually(lambda: lines_of(towline.work / "pids"))[0].split()
    pids = {"guardian": guardian.pid, "pilot": parent_of(parent_of(task))}
    kill(*map(pids.get, victims))
    eventually(lambda: not any(map(is_alive, (task, orphan, *pids.values()))))
    towline.start_pilot("--cpus", 1)
    assert towline.json("wait", 1)["states"] == {"done": 1}


def test_eviction_spends_no_retry_even_if_the_task_exits_with_zero(towline):
    script = (
        f"trap 'exit 0' TERM; echo $TOWLINE_ATTEMPT >>{towline.work}/attempts; [ $TOWLINE_ATTEMPT = 2 ] || sleep 500"
    )
    towline("submit", towline.job(script))
    pilot = towline.start_pilot()
    eventually(lambda: lines_of(towline.work / "attempts"))
    pilot.terminate()
    assert pilot.wait() == 0
    assert towline.json("tasks", 1)[0]["reason"].endswith("was evicted")
    towline.start_pilot()
    towline("wait", 1)
    assert Counter(lines_of(towline.work / "attempts")) == {"1": 1, "2": 1}


def test_a_run_holds_the_task_that_kills_its_whole_pilot_and_finishes_the_rest(towline):
    script = """[ $TOWLINE_TASK = 1 ] || exit 0
        parent() { cut -d')' -f2 /proc/$1/stat | cut -d' ' -f3; }
        pilot=$(parent $PPID); kill -KILL $(parent $pilot) $pilot"""
    error = towline("run", towline.job(script, queue="queue 3"), "--cpus", 1, status=1).stderr
    assert "1 task held (1.1): it keeps killing its pilots" in error
    assert towline.json("status", 1)["states"] == {"done": 2, "held": 1}
