"""A bundle's last stragglers run twice, and one result counts."""

import asyncio
import base64

import pytest

from support.pool import LEASE
from towline_broker.duplicates.starting import attend_to_duplicates
from towline_broker.store import tables
from towline_broker.tasks import retention
from towline_broker.tasks.history import task_history
from towline_core.errors import InputError
from towline_core.lifecycle import Cause


def printed(text):
    return {"stdout": {"data": base64.b64encode(text.encode()).decode(), "size": len(text)}}


def attend(pool, *pilots):
    for pilot in pilots:
        pilot.sync()
    pool.do(attend_to_duplicates, pool.broker)
    return [pilot.sync().running for pilot in pilots]


def straggle(pool, seconds=40, **needs):
    """Task 1 took 10 s on the quick pilot, and task 0 still runs on the slow one."""
    bundle = pool.submit(2, **{"duplicate_stragglers": True, **needs})
    slow, quick = pool.pilot(host="slow"), pool.pilot(host="quick")
    pool.now += 10
    quick.end_all().sync()
    pool.now += seconds - 10
    return bundle, slow, quick


@pytest.fixture
def race(pool):
    """Both copies have run for a while: 45 s and 5 s."""
    bundle, slow, quick = straggle(pool)
    assert attend(pool, slow, quick) == [[(bundle, 0)]] * 2
    pool.now += 5
    return bundle, slow, quick


def story(pool, bundle):
    history = pool.do(task_history, bundle, 0)
    attempts = [(each["places"][0]["host"], each["outcome"], each["runtime"]) for each in history["attempts"]]
    return attempts, [(each["state"], each["outcome"], each["runtime"]) for each in history["duplicates"]]


def used(pool):
    (group,) = pool.rows(tables.task_groups.select())
    return group.attempts, group.core_seconds


def retries_spent(pool):
    return pool.rows(tables.tasks.select().where(tables.tasks.c.idx == 0))[0].completions


def stop(pilot):
    (task,) = pilot.sync().told_to_stop
    pilot.end(task, "stopped")
    pilot.sync()


@pytest.mark.parametrize("restarts", [False, True])
def test_a_duplicate_that_finishes_first_counts_and_the_original_is_stopped(pool, race, restarts):
    bundle, slow, quick = race
    (reason,) = pool.why(bundle, 0)
    assert reason.details == [
        f"{bundle}.0 has one on quick, at site local: it had run for 40s, where its siblings take about 10s."
    ]
    assert pool.task(bundle)["duplicate"]["state"] == "running"
    if restarts:
        pool.restart()
    quick.end_all(**printed("quick")).sync()
    if restarts:
        pool.restart()
    assert (pool.states(bundle), pool.task(bundle)["host"]) == ({"done": 2}, "quick")
    assert asyncio.run(retention.purge(pool.broker, bundle, force=True)).kept_for == "unfinished"
    stop(slow)
    assert story(pool, bundle) == ([("slow", "stopped", 45), ("quick", "exited", 5)], [("took over", None, None)])
    assert used(pool) == (3, 60)
    assert pool.broker.pool.user_cores.total() == 0
    assert asyncio.run(retention.purge(pool.broker, bundle, force=True)).kept_for is None


@pytest.mark.parametrize("winner", ["slow", "quick"])
def test_of_two_good_results_only_the_first_counts(pool, race, winner):
    bundle, slow, quick = race
    slow.end_all(**printed("slow")), quick.end_all(**printed("quick"))
    for pilot in (slow, quick) if winner == "slow" else (quick, slow):
        pilot.deliver(pilot.request())  # its reply is lost, so it says the same again
        pilot.sync()
    outputs = [row.outputs for row in pool.rows(tables.attempts.select()) if row.outputs]
    assert [printed(winner)["stdout"]["data"] in each for each in outputs] == [True]
    assert (pool.states(bundle), pool.task(bundle)["host"], used(pool)) == ({"done": 2}, winner, (3, 60))


@pytest.mark.parametrize(
    ("mishap", "outcome"),
    [
        (lambda pilot: pilot.leave(), "evicted"),
        (lambda pilot: pilot.end_all(exit_code=1).sync(), "exited"),
        (None, "lost"),
    ],
    ids=["evicted", "failed", "silent"],
)
@pytest.mark.parametrize("victim", ["original", "duplicate"])
def test_the_loss_of_one_copy_spends_no_retry_and_the_other_goes_on(pool, race, victim, mishap, outcome):
    bundle, slow, quick = race
    unlucky, lucky = (slow, quick) if victim == "original" else (quick, slow)
    if mishap:
        mishap(unlucky)
    for _ in range(0 if mishap else 2):
        lucky.sync()
        pool.pass_time(LEASE * 0.6)
    assert attend(pool, lucky, pool.pilot()) == [[(bundle, 0)], []]
    assert (pool.states(bundle), retries_spent(pool), lucky.told_to_stop) == ({"running": 1, "done": 1}, 0, [])
    lucky.end_all().sync()
    attempts, ((state, duplicates_outcome, _),) = story(pool, bundle)
    assert (pool.states(bundle), used(pool)[0]) == ({"done": 2}, 3)
    assert (attempts[0][1], state, duplicates_outcome) == (
        (outcome, "took over", None) if victim == "original" else ("exited", "ended", outcome)
    )


def test_when_both_fail_the_task_has_failed_once(pool, race):
    bundle, slow, quick = race
    slow.end_all(exit_code=1).sync()
    quick.end_all(exit_code=2).sync()
    assert (pool.task(bundle)["state"], pool.task(bundle)["reason"], retries_spent(pool)) == (
        "failed",
        "exit code 2",
        1,
    )


@pytest.mark.parametrize("cause", [Cause.CANCELLED, Cause.HELD])
def test_cancel_and_hold_stop_both_and_void_their_results(pool, race, cause):
    bundle, slow, quick = race
    pool.act(cause, bundle, 0)
    assert len(quick.sync().told_to_stop) == 1
    quick.end_all().sync()
    stop(slow)
    assert (pool.task(bundle)["state"], used(pool)) == (cause.name.lower(), (3, 60))


def test_a_duplicate_whose_grant_never_arrives_does_not_strand_its_task(pool):
    bundle, slow, quick = straggle(pool)
    quick.sync()
    pool.do(attend_to_duplicates, pool.broker)
    assert quick.deliver(quick.request())["grants"]
    slow.leave()
    assert quick.sync().running == [(bundle, 0)]
    quick.end_all().sync()
    assert pool.states(bundle) == {"done": 2}


def test_one_that_was_only_booked_at_a_backup_is_dropped_after_the_restore(pool):
    bundle, _, quick = straggle(pool)
    quick.sync()
    pool.do(attend_to_duplicates, pool.broker)
    assert pool.task(bundle)["duplicate"]["state"] == "starting"
    pool.do(lambda tx: tx.db.execute(tables.settings.insert().values(name="floor", value=str(2**32))))
    pool.restart()
    assert (attend(pool, quick), pool.task(bundle)["duplicate"]) == ([[]], None)


def test_a_duplicate_keeps_its_room_from_work_that_comes_later(pool, race):
    _, _, quick = race
    later = pool.submit()
    pool.restart()
    assert not quick.sync().holdings.waiting
    assert quick.end_all(exit_code=1).sync().running == [(later, 0)]


@pytest.mark.parametrize("obstacle", ["no leave", "not slow", "wanted", "bound", "output URL"])
def test_no_duplicate_is_made(pool, obstacle):
    needs = {"no leave": {"duplicate_stragglers": False}, "output URL": {"command": {"destination": {"folder": "/"}}}}
    bundle, slow, quick = straggle(pool, 19 if obstacle == "not slow" else 40, **needs.get(obstacle, {}))
    slow.sync(), quick.sync()
    if obstacle == "wanted":
        pool.submit()
    if obstacle == "bound":
        quick.leave()
        pool.submit(user="bob"), pool.pilot(users=["alice", "bob"]).end_all().sync()
    pool.do(attend_to_duplicates, pool.broker)
    assert pool.task(bundle)["duplicate"] is None


@pytest.mark.parametrize("needs", [{"in_place": True}, {"mpi_ranks": 2}, {"checkpoints": True}, {"max_materialize": 2}])
def test_the_broker_refuses_what_two_copies_could_harm(pool, needs):
    with pytest.raises(InputError, match="duplicate_stragglers cannot be used with"):
        pool.submit(duplicate_stragglers=True, **needs)
