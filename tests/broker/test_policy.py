"""What becomes of a task when it ends, or when its own rules or its user say so."""

import asyncio

import pytest

from towline_broker.tasks.periodic import PeriodicJudge
from towline_core.lifecycle import Cause
from towline_core.submit import policy_names


def run_out(pool, bundle, *results):
    pilot = pool.pilot()
    for result in results:
        assert pilot.running
        pilot.end_all(**result).sync()
    task = pool.task(bundle)
    return task["state"], task["reason"]


def exits(*codes):
    return [{"exit_code": code} for code in codes]


def judge(pool):
    asyncio.run(PeriodicJudge(pool.broker).round())


@pytest.mark.parametrize(
    "needs, results, expected",
    [
        ({}, exits(3), ("failed", "exit code 3")),
        ({}, [{"signal": 9}], ("failed", "killed by signal 9 (SIGKILL)")),
        ({}, [{"exit_code": 0, "error": "did not create x"}], ("failed", "did not create x")),
        ({"max_retries": 2}, exits(1, 1, 0), ("done", None)),
        ({"max_retries": 2}, exits(1, 1, 4), ("failed", "exit code 4")),
        ({"max_retries": 1}, [{"outcome": "evicted"}] * 3 + exits(1, 0), ("done", None)),
        ({"success_exit_code": 7, "max_retries": 1}, exits(0, 7), ("done", None)),
        ({"max_retries": 9, "policy": {"retry_until": "ExitCode =?= 5"}}, exits(1, 5), ("failed", "exit code 5")),
        (
            {"policy": {"on_exit_remove": "ExitCode == 0 || NumJobStarts > 2"}},
            exits(1, 1, 1),
            ("failed", "exit code 1"),
        ),
        ({"policy": {"on_exit_remove": "NumJobCompletions >= 2"}}, exits(0, 0), ("done", None)),
        ({"policy": {"on_exit_remove": "NoSuchThing"}}, exits(0), ("done", None)),
        (
            {"policy": {"on_exit_hold": "ExitBySignal"}},
            [{"signal": 11}],
            ("held", "on_exit_hold is true: ExitBySignal"),
        ),
        (
            {"policy": {"on_exit_hold": "ExitCode != 0", "on_exit_hold_reason": 'strcat("gave ", ExitCode)'}},
            exits(2),
            ("held", "gave 2"),
        ),
    ],
)
def test_an_exit_is_judged_by_the_tasks_rules(pool, needs, results, expected):
    assert run_out(pool, pool.submit(**needs), *results) == expected


def test_retry_gives_the_retries_back(pool):
    bundle = pool.submit(max_retries=1)
    run_out(pool, bundle, *exits(1, 1))
    assert pool.act(Cause.RETRIED, bundle) == 1
    assert run_out(pool, bundle, *exits(1, 0)) == ("done", None)


def test_actions_touch_only_tasks_in_a_fitting_state(pool):
    bundle = pool.submit(5000)
    pool.pilot().end_all().leave()
    assert [pool.act(cause, bundle) for cause in (Cause.RELEASED, Cause.RETRIED, Cause.HELD)] == [0, 0, 4999]
    assert (pool.act(Cause.RELEASED, bundle, 7), pool.act(Cause.CANCELLED, bundle)) == (1, 4999)
    assert pool.states(bundle) == {"done": 1, "cancelled": 4999}


def test_periodic_hold_stops_a_running_task_and_periodic_release_lets_it_go_on(pool):
    hold = "JobStatus == 2 && time() - JobCurrentStartDate > 10"
    release = "HoldReasonCode == 3 && HoldReasonSubCode == 42 && time() - EnteredCurrentStatus > 5"
    bundle = pool.submit(policy={"periodic_hold": hold, "periodic_hold_subcode": "42", "periodic_release": release})
    pilot = pool.pilot()
    for seconds, state in ((9, "running"), (3, "held"), (4, "held"), (3, "queued")):
        pool.pass_time(seconds)
        judge(pool)
        assert pool.states(bundle) == {state: 1}
    assert pilot.sync().told_to_stop


def test_periodic_release_leaves_a_users_hold_alone(pool):
    bundle = pool.submit(policy={"periodic_release": "true"})
    pool.act(Cause.HELD, bundle)
    judge(pool)
    assert pool.states(bundle) == {"held": 1}


def test_periodic_remove_reaches_every_queued_task_in_time(pool):
    bundle = pool.submit(1200, policy={"periodic_remove": "time() - QDate > 5"})
    pool.pass_time(10)
    periodic = PeriodicJudge(pool.broker)
    for _ in range(3):
        asyncio.run(periodic.round())
    assert pool.states(bundle) == {"cancelled": 1200}


@pytest.mark.parametrize("name", sorted({*policy_names.ALWAYS, *policy_names.AFTER_AN_ATTEMPT}))
def test_every_attribute_that_submit_files_are_told_of_has_a_value_at_some_point(pool, name):
    policy = {"on_exit_hold": "true", "on_exit_hold_reason": f'isUndefined({name}) ? "no" : "yes"'}
    bundle = pool.submit(2, max_retries=1, policy={**policy, "periodic_release": f"!isUndefined({name})"})
    pilot = pool.pilot()
    for result in ({"signal": 9}, {"exit_code": 1}):
        pilot.end_all(cpu_time=1.0, peak_memory=1 << 30, peak_disk=1 << 20, **result).sync()
    at_exit = {pool.task(bundle, index)["reason"] for index in range(2)}
    judge(pool)
    assert "yes" in at_exit or "queued" in pool.states(bundle)
