"""DAGMan's rules, with played scripts and tasks."""

import random
from collections import Counter

import pytest

from support.dags import Stage, edges, jobs, read

DIAMOND = jobs("A B C D") + "PARENT A CHILD B C\nPARENT B C CHILD D\n"
PRE, POST = "SCRIPT PRE A pre\n", "SCRIPT POST A post\n"


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("settings", "returns", "played", "verdict"),
    [
        (PRE + POST, {}, "PRE A, A, POST A, B", 0),
        (PRE + POST, {"PRE A": [1]}, "PRE A", 1),
        (POST, {"A": [1]}, "A, POST A, B", 0),
        (POST, {"POST A": [1]}, "A, POST A", 1),
        (PRE + POST + "PRE_SKIP A 3", {"PRE A": [3]}, "PRE A, B", 0),
        (POST + "PRE_SKIP A 3", {"POST A": [3]}, "A, POST A", 1),
        (PRE + "DONE A", {}, "B", 0),
        (PRE + "RETRY A 2", {"A": [1, 1, 1]}, "PRE A, A, PRE A, A, PRE A, A", 1),
        (PRE + "RETRY A 2", {"PRE A": [1]}, "PRE A, PRE A, A, B", 0),
        ("RETRY A 5 UNLESS-EXIT 2", {"A": [1, 2]}, "A, A", 1),
        ("RETRY A 5\nABORT-DAG-ON A 2", {"A": [1, 2]}, "A, A", 2),
        (PRE + "ABORT-DAG-ON A 2 RETURN 9", {"PRE A": [2]}, "PRE A", 9),
        (POST + "ABORT-DAG-ON A 2", {"A": [2]}, "A, POST A, B", 0),
        ("ABORT-DAG-ON A 0 RETURN 0", {}, "A", 0),
        ("FINAL F f", {"A": [1]}, "A, F", 0),
        ("FINAL F f", {"F": [4]}, "A, B, F", 1),
        ("FINAL F f\nABORT-DAG-ON A 2", {"A": [2]}, "A, F", 0),
        ("JOB N n NOOP\nSCRIPT POST N p\nPARENT B CHILD N", {}, "A, B, POST N", 0),
    ],
)
def test_what_runs_and_how_it_ends(tmp_path, settings, returns, played, verdict, restarts):
    stage = Stage(read(tmp_path, jobs("A B") + "PARENT A CHILD B\n" + settings), returns)
    assert (stage.finish(restarts=restarts), ", ".join(stage.played)) == (verdict, played)


def test_a_failure_stops_only_its_descendants_and_a_rescue_goes_on_after_what_succeeded(tmp_path):
    stage = Stage(read(tmp_path, DIAMOND + "RETRY B 1\nFINAL F f"), {"B": [1, 1, 1]})
    stage.finish()
    assert (stage.played, stage.scheduler.top.is_complete) == (["A", "B", "C", "B", "F"], False)
    assert (stage.given[-1]["DAG_STATUS"], stage.given[-1]["FAILED_COUNT"]) == ("2", "1")
    stage.restart(again="")
    assert (stage.finish(), stage.played[5:], stage.scheduler.top.is_complete) == (0, ["B", "B", "D", "F"], True)


def test_scripts_get_their_macros_as_whole_words(tmp_path):
    text = "JOB A a\nRETRY A 4\nSCRIPT POST A p $job $RETRY $MAX_RETRIES $RETURN $PRE_SCRIPT_RETURN $JOBID x$JOB"
    stage = Stage(read(tmp_path, text), {"A": [0, -9], "POST A": [1]})
    stage.finish()
    assert stage.given[-1] == ["A", "1", "4", "-9", "-1", "7000002.0", "x$JOB"]
    assert "max_retries" not in map(str.lower, stage.given[0])


def test_a_category_keeps_to_its_limit_and_priority_decides_who_is_next(tmp_path):
    text = (
        jobs("A B C D free") + "CATEGORY ALL_NODES big\nCATEGORY free other\nMAXJOBS big 2\nPRIORITY D 5\nPRIORITY B -1"
    )
    stage = Stage(read(tmp_path, text))
    assert stage.submit() == ["A", "D", "free"]
    stage.restart()
    stage.step()
    assert stage.submit() == ["C", "D", "free"]
    assert [given.get("priority") for given in stage.given] == ["5", None, None, None]


def test_an_abort_stops_the_other_nodes_and_those_of_a_subdag_whose_final_node_runs(tmp_path):
    text = jobs("A B") + "SUBDAG EXTERNAL S inner.dag\nABORT-DAG-ON A 3\nFINAL F f"
    stage = Stage(read(tmp_path, text, inner="JOB X x\nFINAL G g"), {"A": [3]})
    stage.finish()
    assert (stage.played, [live.full_name for live in stage.scheduler.stopped]) == (
        ["A", "S+G", "F"],
        ["B", "S+X", "S"],
    )
    assert [given["DAG_STATUS"] for given in stage.given[-2:]] == ["4", "3"]


def test_the_first_cancel_leaves_the_final_node_and_the_second_ends_it(tmp_path):
    stage = Stage(read(tmp_path, DIAMOND + "RETRY ALL_NODES 3\nFINAL F f"))
    stage.submit()
    stage.scheduler.cancel()
    assert stage.submit() == ["F"]
    stage.scheduler.cancel()
    assert (stage.scheduler.top.returned, stage.stages["A"], stage.stages["F"]) == (1, "cancelled", "cancelled")


@pytest.mark.parametrize("restarts", [False, True])
def test_a_subdag_that_failed_goes_on_and_one_that_succeeded_starts_anew(tmp_path, restarts):
    text = "SUBDAG EXTERNAL S inner.dag\nRETRY S 5\nPRIORITY S 10\nSCRIPT POST S p $RETURN"
    inner = jobs("X Y") + "PARENT X CHILD Y\nPRIORITY Y 1\nABORT-DAG-ON Y 1 RETURN 6"
    stage = Stage(read(tmp_path, text, inner=inner), {"S+Y": [1], "POST S": [1, 1]})
    assert stage.finish(restarts=restarts) == 0
    assert ", ".join(stage.played) == "S+X, S+Y, POST S, S+Y, POST S, S+X, S+Y, POST S"
    assert (stage.given[1]["JOB"], stage.given[1]["priority"], stage.given[2]) == ("Y", "11", ["6"])


def test_a_subdag_that_is_missing_or_holds_itself_fails_its_node(tmp_path):
    stage = Stage(read(tmp_path, "SUBDAG EXTERNAL S top.dag\nSUBDAG EXTERNAL T none.dag"))
    assert (stage.finish(), stage.stages) == (1, {"S": "failed", "T": "failed"})


def test_one_failed_node_can_be_retried_while_the_rest_goes_on(tmp_path):
    stage = Stage(read(tmp_path, jobs("A B C")), {"A": [1], "B": [1]})
    stage.step()
    stage.step()
    stage.scheduler.retry("B")
    assert (stage.finish(), stage.stages) == (1, {"A": "failed", "B": "done", "C": "done"})


def test_a_chain_is_longer_than_any_stack(tmp_path):
    text = "".join(f"JOB n{n} n NOOP\nPARENT n{n} CHILD n{n + 1}\n" for n in range(3000)) + "JOB n3000 n"
    stage = Stage(read(tmp_path, text))
    assert (stage.finish(restarts=True), stage.played) == (0, ["n3000"])


@pytest.mark.parametrize("seed", range(12))
def test_restarts_at_any_step_repeat_nothing_and_keep_order_and_limits(tmp_path, seed):
    dice = random.Random(seed)
    names = [f"n{n}" for n in range(12)]
    text = (
        "SUBDAG EXTERNAL n5 inner.dag\n" + jobs(" ".join(names).replace("n5", "")) + "MAXJOBS c 2\nRETRY ALL_NODES 1\n"
    )
    for cut in dice.choices(range(2, 11), k=4):
        text += f"PARENT {' '.join(dice.sample(names[:cut], 2))} CHILD {' '.join(dice.sample(names[cut:], 2))}\n"
    text += "CATEGORY ALL_NODES c\n" + "".join(f"SCRIPT PRE {name} p\n" for name in dice.sample(names, 4))
    dag = read(tmp_path, text, inner=jobs("x"))
    flaky = dice.sample([*names, "n5+x"], 4)
    stage = Stage(dag, {name: [1] for name in flaky})
    while stage.scheduler.top.returned is None:
        assert len(stage.submit()) <= 2
        (stage.restart if dice.random() < 0.4 else stage.step)()
    tasks = [name.removesuffix("+x") for name in stage.played if " " not in name]
    assert Counter(tasks) == {name: 1 + ((name if name != "n5" else "n5+x") in flaky) for name in names}
    last = {name: place for place, name in enumerate(tasks)}
    assert all(last[parent] < tasks.index(child) for parent, child in edges(dag))
