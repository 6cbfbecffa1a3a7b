"""N1: a node that fails what others run is set aside, and a bad bundle bans no node."""

import pytest


def run(pool, pilots, fails, rounds=60):
    for _ in range(rounds):
        pool.now += 2
        for pilot in pilots:
            for task in list(pilot.holdings.running.values()):
                pilot.end(task, exit_code=int(fails(pilot, task)))
            pilot.sync()


def set_aside(pool):
    return {session.host: session.resting for session in pool.broker.pool.sessions.values() if session.resting}


@pytest.fixture
def pilots(pool):
    return pool.pilot(host="bad"), pool.pilot(host="good")


@pytest.mark.parametrize("retries", [None, 2])
def test_n1_a_node_that_fails_what_succeeds_elsewhere_is_set_aside_for_a_time(pool, pilots, retries):
    (bad, good), bundle = pilots, pool.submit(20, max_retries=retries)
    run(pool, pilots, lambda pilot, task: pilot is bad)
    assert pool.states(bundle) == {"done": 20}
    assert list(set_aside(pool)) == ["bad"]
    good.leave()
    later = pool.submit()
    assert "bad, as it is set aside for 8m" in pool.why(later)[0].message
    assert "failed tasks of bundle 1 that succeed elsewhere" in pool.why(later)[0].message
    pool.now += 600
    assert bad.sync().running == [(later, 0)]


def test_a_fast_failing_node_does_not_eat_the_bundle_before_the_first_success(pool, pilots):
    (bad, good), bundle = pilots, pool.submit(1000)
    good.sync()
    run(pool, [bad], lambda pilot, task: True, rounds=20)
    assert pool.states(bundle)["failed"] == 3


def test_what_a_lone_bad_node_failed_is_run_again_once_another_does_well(pool):
    bad, bundle = pool.pilot(host="bad"), pool.submit(30)
    run(pool, [bad], lambda pilot, task: True, rounds=20)
    run(pool, [pool.pilot(host="good"), bad], lambda pilot, task: pilot is bad)
    assert pool.states(bundle) == {"done": 30}


@pytest.mark.parametrize(
    ("fails", "failed", "most_attempts"),
    [
        (lambda n: True, 40, 40),
        (lambda n: n % 2 == 0, 20, 42),
        (lambda n: 10 <= n < 35, 25, 42),
        (lambda n: n in (0, 2, 4), 3, 41),
    ],
)
def test_n1_a_bad_bundle_bans_no_node(pool, pilots, fails, failed, most_attempts):
    bundle = pool.submit(40)
    run(pool, pilots, lambda pilot, task: fails(task.grant[1]))
    assert (pool.states(bundle).get("failed"), pool.states(bundle).get("done", 0)) == (failed, 40 - failed)
    assert sum(pool.task(bundle, index)["attempts"] for index in range(40)) <= most_attempts
    assert set_aside(pool) == {}


def test_tasks_that_fail_at_first_anywhere_ban_no_node(pool, pilots):
    bundle = pool.submit(20, max_retries=5)
    run(pool, pilots, lambda pilot, task: task.attempt < 4)
    assert (pool.states(bundle), set_aside(pool)) == ({"done": 20}, {})


def test_a_nodes_own_fault_spends_no_retry_but_is_not_tried_for_ever(pool):
    bundle, pilot = pool.submit(), pool.pilot()
    pilot.end_all("error", error="the scratch disk is full", blames_node=True).sync()
    assert pool.states(bundle) == {"running": 1}
    for _ in range(2):
        pilot.end_all("error", error="the scratch disk is full", blames_node=True).sync()
    assert (pool.task(bundle)["state"], pool.task(bundle)["attempts"]) == ("failed", 3)
