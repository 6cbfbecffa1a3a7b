"""Tasks that kill their pilots, and bundles that could only fail."""

import asyncio
import random

import pytest

from towline_broker.tasks import probation
from towline_core.lifecycle import Cause


def lose(pool, pilot, after=0):
    if after:
        pool.now += after
        pilot.sync()
    pool.pass_time(61)


def test_a_task_that_keeps_killing_its_pilots_is_held_and_can_be_released(pool):
    bundle = pool.submit()
    for _ in range(5):
        assert pool.states(bundle) == {"queued": 1}
        lose(pool, pool.pilot())
    (reason,) = pool.why(bundle)
    assert (reason.kind, reason.message) == ("held", "it keeps killing its pilots: 5 in a row died while they ran it")
    pool.act(Cause.RELEASED, bundle)
    lose(pool, pool.pilot())
    assert pool.states(bundle) == {"queued": 1}


@pytest.mark.parametrize("cpus, killer", [(2, 0), (2, 1), (64, 0), (64, 37)])
def test_its_neighbours_are_spared(pool, cpus, killer):
    bundle, deaths = pool.submit(cpus), 0
    pilot = pool.pilot(cpus=cpus)
    while pilot.running:
        if (bundle, killer) in pilot.running:
            lose(pool, pilot)
            pilot, deaths = pool.pilot(cpus=cpus), deaths + 1
        else:
            pilot.end_all().sync()
    assert pool.states(bundle) == {"done": cpus - 1, "held": 1}
    assert pool.task(bundle, killer)["state"] == "held"
    assert deaths <= 6


def test_why_tells_of_the_quarantine(pool):
    bundle = pool.submit(2)
    for _ in range(2):
        lose(pool, pool.pilot(cpus=2))
    assert len(pool.pilot(cpus=2).running) == 1
    assert [reason.kind for reason in pool.why(bundle)] == ["quarantine"]


def test_one_that_kills_its_pilot_before_its_start_is_reported(pool):
    bundle = pool.submit()
    for _ in range(5):
        pilot = pool.pilot(joined=False)
        pilot.deliver(pilot.request())
        pool.pass_time(61)
    assert pool.states(bundle) == {"held": 1}


def test_one_that_kills_after_hours_but_always_at_the_same_point(pool):
    bundle = pool.submit()
    for _ in range(6):
        lose(pool, pool.pilot(), after=7200)
    assert "keeps killing" in pool.task(bundle)["reason"]


def test_nodes_that_vanish_at_any_time_hold_a_task_only_when_it_seems_hopeless(pool):
    bundle, chance = pool.submit(), random.Random(1)
    for _ in range(20):
        assert pool.states(bundle) == {"queued": 1}
        lose(pool, pool.pilot(), after=chance.expovariate(1 / 2700))
    assert pool.task(bundle)["reason"].startswith("it outlasts its pilots")


def test_evictions_and_deaths_after_a_checkpoint_count_for_nothing(pool):
    bundle = pool.submit(checkpoints=True)
    for link in range(8):
        pool.pilot().leave()
        pilot = pool.pilot()
        pilot.holdings.checkpoints[next(iter(pilot.holdings.running))] = {"data": "", "size": link}
        lose(pool, pilot.sync())
    assert pool.states(bundle) == {"queued": 1}


def run_all(pool, pilot, ending):
    """`ending` gives a task's result by its index, or None if it runs on."""
    while ended := [task for task in pilot.holdings.running.values() if ending(task.grant[1]) is not None]:
        pool.now += 5
        for task in ended:
            pilot.end(task, **ending(task.grant[1]))
        pilot.sync()
    asyncio.run(probation.hold_the_rest(pool.broker))


def test_the_rest_of_a_bundle_is_held_when_its_first_tasks_fail_alike(pool):
    bundle, pilot = pool.submit(2100), pool.pilot(cpus=4)
    run_all(pool, pilot, lambda index: {"exit_code": 127})
    assert pool.states(bundle) == {"failed": 20, "held": 2080}
    assert pool.why(bundle)[0].message == "the bundle's first 20 tasks all failed in the same way: exit code 127"
    pool.act(Cause.RELEASED, bundle)
    run_all(pool, pilot.sync(), lambda index: {"exit_code": 127} if index < 60 else None)
    assert "held" not in pool.states(bundle)


def test_nothing_is_granted_while_the_rest_is_being_held_even_across_a_restart(pool):
    bundle, pilot = pool.submit(100), pool.pilot(cpus=20)
    pool.now += 5
    assert pilot.end_all(exit_code=1).sync().running == []
    pool.restart()
    assert pool.pilot().running == []
    assert pool.why(bundle, 50)[0].kind == "holding"
    asyncio.run(probation.hold_the_rest(pool.broker))
    assert pool.states(bundle) == {"failed": 20, "held": 80}


def test_going_over_a_limit_is_a_way_to_fail(pool):
    bundle, pilot = pool.submit(100), pool.pilot(cpus=4)
    run_all(pool, pilot, lambda index: {"outcome": "error", "exceeded": "disk", "error": f"used {index}.5 GB of disk"})
    assert sum(pool.task(bundle, index)["attempts"] for index in range(100)) == 20


@pytest.mark.parametrize(
    "count, needs, ending",
    [
        (60, {}, lambda index: {"exit_code": int(index != 7)}),
        (60, {}, lambda index: {"exit_code": 1 + index % 2}),
        (60, {}, lambda index: None if index == 2 else {"exit_code": 1}),
        (60, {"hold_after_failures": 0}, lambda index: {"exit_code": 1}),
        (30, {}, lambda index: {"exit_code": 1}),
    ],
    ids=["a success", "unlike failures", "an early task runs on", "opted out", "little is left"],
)
def test_bundles_that_are_left_alone(pool, count, needs, ending):
    bundle = pool.submit(count, **needs)
    run_all(pool, pool.pilot(cpus=4), ending)
    assert not {"held", "queued"} & pool.states(bundle).keys()
