"""DAGs through `run`, and through `submit` and its follower."""

import contextlib
import os
import runpy
import signal
from collections import Counter
from pathlib import Path

import pytest

from support.commands import Towline, eventually, is_alive, lines_of
from towline import local

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "dag.py"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with contextlib.closing(Towline(tmp_path_factory.mktemp("dags"))) as towline:
        yield towline


@pytest.fixture
def towline(shared, tmp_path):
    """One personal broker serves all of these tests."""
    shared.work = tmp_path / "work"
    shared.work.mkdir()
    shared.write("node.sub", f"shell = echo $(JOB) >>{shared.work}/ran; $(do:true)\nqueue\n")
    return shared


@pytest.fixture
def pilot(towline):
    process = towline.start_pilot("--cpus", 2)
    yield
    process.terminate()
    process.wait()


def ran(towline):
    return Counter(lines_of(towline.work / "ran"))


def until(name, towline):
    return f"until [ -e {towline.work}/{name} ]; do sleep 0.05; done"


def test_files_are_read_when_a_node_is_ready_and_a_second_run_goes_on_after_what_succeeded(towline):
    towline.write("note.sh", '#!/bin/sh\necho "$* $WHO" >>notes\n')
    towline.write("make.sh", "#!/bin/sh\necho 'JOB X x.sub' >inner.dag; printf 'shell = echo x >x\\nqueue' >x.sub\n")
    towline.write("sub/keep", "")
    towline.write("last.sub", "executable = missing\nqueue")
    dag = """
        JOB first node.sub
        VARS first do="echo $(RETRY) >data; [ $(RETRY) = 1 ]"
        RETRY first 1
        JOB second {
            shell = [ $(Process) = 1 ] || echo more >>data; echo $(size)
            transfer_input_files = data
            output = out.$(Cluster).$(Process)
            queue 2
        }
        SCRIPT DEBUG script.log ALL POST second note.sh $JOB $RETURN $JOBID
        SUBDAG EXTERNAL inner inner.dag DIR sub
        SCRIPT PRE inner ../make.sh
        JOB last last.sub
        PARENT first CHILD second
        PARENT second inner CHILD last
    """
    towline.write("w.dag", dag)
    failed = towline("run", "w.dag", "size=9", "--cpus=2", status=1, WHO="me")
    assert "4 nodes: 3 done, 1 failed" in failed.stdout
    assert "1 node failed (last): it could not be submitted: last.sub:1" in failed.stderr
    (note,) = lines_of(towline.work / "notes")
    job_id = note.split()[2]
    assert (note, lines_of(towline.work / f"out.{job_id}")) == (f"second 0 {job_id} me", ["9"])
    assert (lines_of(towline.work / "data"), lines_of(towline.work / "sub" / "x")) == (["1", "more"], ["x"])
    assert "node second" in (towline.work / "script.log").read_text()

    towline.write("last.sub", "shell = echo mended\nqueue")
    towline.write("w.dag", dag + "JOB added node.sub")
    assert "--resume" in towline("run", "w.dag", "size=9", status=2).stderr
    status = towline.json("run", "w.dag", "size=9", "--resume")
    assert (status["nodes"], status["states"]) == ({"done": 5}, {"done": 6, "failed": 1})
    assert (ran(towline), job_id) == ({"first": 2, "added": 1}, f"{status['bundle']}{job_id[-8:-2]}.1")
    nodes = Counter(task["node"] for task in towline.json("tasks", status["bundle"]))
    assert nodes == {"first": 2, "second": 2, "inner+X": 1, "last": 1, "added": 1}
    assert towline("logs", f"{status['bundle']}.last").stdout == "mended\n"
    (towline.work / "data").unlink()
    towline("fetch", status["bundle"])
    assert lines_of(towline.work / "data") == ["1", "more"]


def test_a_held_node_is_read_again_and_an_abort_ends_tasks_and_scripts(towline):
    towline.write("hang.sh", "#!/bin/sh\necho $$ >pid; exec sleep 600\n")
    towline.write("big.sub", "shell = true\nhold = true\nqueue")
    dag = "JOB big big.sub\nJOB slow node.sub\nJOB bad node.sub\nJOB scripted node.sub\nSCRIPT PRE scripted hang.sh\n"
    dag += f'VARS slow do="sleep 600"\nVARS bad do="{until("pid", towline)}; exit 3"\nABORT-DAG-ON bad 3\n'
    towline.write("w.dag", dag + "PARENT big CHILD slow bad scripted")
    assert "1 task held (big, " in towline("run", "w.dag", "--cpus=2", status=1).stderr
    towline.write("big.sub", "shell = echo new >big\nqueue")
    aborted = towline("run", "w.dag", "--cpus=2", status=1)
    assert "1 done, 1 failed, 2 cancelled" in aborted.stdout
    assert "node bad returned 3, which aborted it" in aborted.stderr
    assert (lines_of(towline.work / "big"), is_alive(int((towline.work / "pid").read_text()))) == (["new"], False)


def test_a_detached_run_goes_on_and_fresh_replaces_it(towline):
    towline.write("w.dag", f'JOB A node.sub\nJOB B node.sub\nPARENT A CHILD B\nVARS B do="{until("go", towline)}"')
    first = towline.json("run", "w.dag", "--detach", "--cpus=1")
    eventually(lambda: "B" in ran(towline))
    assert towline.json("run", "w.dag", "--detach", "--cpus=1", "--fresh") == {
        "bundle": first["bundle"] + 1,
        "count": 2,
    }
    towline.write("go", "")
    assert (towline.json("run", "w.dag", "--cpus=1")["nodes"], ran(towline)) == ({"done": 2}, {"A": 2, "B": 2})
    assert towline.json("status", first["bundle"])["nodes"] == {"done": 1, "cancelled": 1}


def test_the_follower_revives_a_submitted_dag_which_can_be_retried_and_cancelled(towline, pilot):
    towline.write("pre.sh", '#!/bin/sh\necho $PPID >driver; echo "$WHO" >>who; [ -e go ] || exit 9\n')
    towline.write("post.sh", "#!/bin/sh\necho not yet >&2; [ -e mended ]\n")
    towline.write("end.sub", "shell = echo $(DAG_STATUS) >status; exit $(DAG_STATUS)\nqueue")
    dag = "JOB A node.sub\nJOB B node.sub\nJOB C node.sub\nPARENT A CHILD B\nPARENT B CHILD C\nFINAL F end.sub\n"
    towline.write(
        "w.dag", dag + 'SCRIPT DEFER 9 0 PRE B pre.sh\nSCRIPT POST B post.sh\nVARS C do="sleep 600"\nRETRY C 9'
    )
    number = towline.json("submit", "w.dag", WHO="me")["bundle"]
    eventually(lambda: len(lines_of(towline.work / "who")) > 1)
    killed = int(eventually((towline.work / "driver").read_text))
    os.kill(killed, signal.SIGKILL)
    towline.write("go", "")
    eventually(lambda: lines_of(towline.work / "status") == ["2"])
    said = towline("wait", number, status=1).stderr
    assert "1 node failed (B): its POST script post.sh exited with status 1\n  not yet" in said
    assert set(lines_of(towline.work / "who")) == {"me"}

    towline.write("mended", "")
    assert towline.json("retry", number)["changed"] >= 1
    eventually(lambda: "C" in ran(towline))
    assert towline.json("cancel", number)["changed"] == 1
    assert "it was cancelled" in towline("wait", number, status=1).stderr
    states = [node["state"] for node in towline.json("graph", number)["nodes"]]
    assert (states, lines_of(towline.work / "status")) == (["done", "done", "cancelled"], ["4"])
    assert ran(towline) == {"A": 1, "B": 2, "C": 1}


def test_a_dag_that_is_wider_than_the_quota_waits_for_room(towline):
    user = towline.json("user", "add", "wide")
    towline("user", "set", "wide", "--max-queued", 3)
    towline.write("w.dag", "".join(f"JOB n{n} node.sub\n" for n in range(12)))
    assert towline.json("run", "w.dag", "--cpus=2", TOWLINE_TOKEN=user["token"])["states"] == {"done": 12}


def test_python_submits_a_dag_to_a_temporary_pool(towline, monkeypatch):
    monkeypatch.chdir(towline.work)
    towline.write("w.dag", 'JOB A node.sub\nJOB B node.sub\nPARENT A CHILD B\nRETRY B 1\nVARS B do="[ $(RETRY) = 1 ]"')
    with local(cpus=1) as pool:
        bundle = pool.submit_file("w.dag")
        assert bundle.wait().ok
        assert [task["node"] for task in pool.bundle(bundle.number).tasks()] == ["A", "B", "B"]


def test_a_dry_run_expands_every_node_and_runs_nothing(towline):
    towline.write("pre.sh", "#!/bin/sh\ntouch ran\n")
    towline.write("w.dag", "JOB B node.sub\nJOB A node.sub\nJOB later later.sub\nPARENT A CHILD B\nSCRIPT PRE A pre.sh")
    preview = towline("submit", "w.dag", "--dry-run")
    assert [line.split()[0] for line in preview.stdout.splitlines()] == ["NODE", "A", "B", "2"]
    assert f"w.dag:3: {towline.work}/later.sub does not exist yet" in preview.stderr
    assert not (towline.work / "ran").exists()
    towline.write("w.dag", "JOB A node.sub\nPARENT A CHILD A")
    assert "w.dag:2: this line closes a cycle" in towline("run", "w.dag", status=2).stderr


def test_a_run_that_is_killed_halfway_repeats_no_finished_node(tmp_path, capsys):
    runpy.run_path(str(BENCHMARK))["Trial"](tmp_path, 250).measure()
    assert "none of them ran again" in capsys.readouterr().out
