"""MPI tasks that span the pilots of an allocation."""

import pytest

from support.pool import LEASE
from towline_core.lifecycle import Cause
from towline_core.site import Shape
from towline_wire.units import GB

ONE, TWO = Shape(4, 3600, 8 * GB), Shape(4, 3600, 8 * GB, nodes=2)


def start(site, number=0):
    """Both pilots of an allocation, once each has heard what the other's arrival brought."""
    pilots = [site.start(number, host=f"n{n}", addresses=[f"10.0.0.{n}"]) for n in (1, 2)]
    return [pilot.sync() for pilot in pilots]


@pytest.fixture
def world(pool):
    """Six ranks that are running: the bundle, the leader and the other member."""
    site, bundle = pool.site(TWO), pool.submit(mpi_ranks=6, command={"executable": "solve"})
    site.provision()
    member, leader = start(site)
    assert leader.running == member.running == [(bundle, 0)]
    return bundle, leader, member


def task_of(pilot):
    (task,) = pilot.holdings.running.values()
    return task


def test_each_member_is_told_its_place_and_books_only_its_part(pool, world):
    _, *pilots = world
    gangs = [task_of(pilot).command["gang"] for pilot in pilots]
    assert [gang.pop("place") for gang in gangs] == [0, 1]
    assert gangs[0] == gangs[1]
    assert (gangs[0]["ranks"], gangs[0]["hosts"], gangs[0]["addresses"][1]) == ([3, 3], ["n2", "n1"], ["10.0.0.1"])
    serial = pool.submit(5)
    assert [len(pilot.sync().running) for pilot in pilots] == [2, 2]
    assert pool.states(serial) == {"running": 2, "queued": 3}


def test_the_task_ends_with_its_last_member_and_has_what_all_brought(pool, world):
    bundle, leader, member = world
    leader.end_all(files={"data": "AA==", "size": 1}, cpu_time=1.0, rank_memory=[1, 2, 3], missing=["b"]).sync()
    assert pool.states(bundle) == {"running": 1}
    pool.restart()
    member.end_all(files={"data": "AQ==", "size": 1}, cpu_time=2.0, rank_memory=[4, 5, 6], missing=["a"]).sync()
    task = pool.task(bundle)
    assert (task["state"], task["attempts"], task["cpu_time"], task["host"]) == ("done", 1, 3.0, "n2")
    assert pool.outputs(bundle) == {"files": {"data": "AA==", "size": 1}, "more_files": [{"data": "AQ==", "size": 1}]}


def test_an_output_that_no_node_made_fails_the_task(pool, world):
    bundle, *pilots = world
    for pilot in pilots:
        pilot.end_all(missing=["result"]).sync()
    assert pool.task(bundle)["reason"] == "did not create the declared output result on any node"


@pytest.mark.parametrize("how", ["evicted", "silent", "forgotten"])
def test_a_member_that_goes_stops_the_rest_and_spends_no_retry(pool, world, how):
    bundle, leader, member = world
    if how == "evicted":
        member.leave()
    elif how == "silent":
        pool.pass_time(LEASE - 1)
        leader.sync()
        pool.pass_time(2)
    else:
        member.holdings.running.clear()
        member.holdings.phase = "leaving"
        member.request()
        member.sync()
    assert leader.sync().told_to_stop == [task_of(leader)]
    leader.end_all(exit_code=9).sync()
    task = pool.task(bundle)
    assert (task["state"], task["reason"]) == ("queued", "its pilot on n1 was evicted")
    assert "no allocation has enough pilots" in pool.why(bundle)[0].message


def test_a_members_own_error_is_the_tasks_and_not_what_it_did_to_the_leader(pool, world):
    bundle, leader, member = world
    member.end_all("error", error="could not start: no such image").sync()
    leader.sync().end_all("stopped").sync()
    assert (pool.task(bundle)["state"], pool.task(bundle)["reason"]) == ("failed", "could not start: no such image")


def test_after_the_world_has_failed_members_have_time_to_hand_in_their_outputs(pool, world):
    bundle, leader, member = world
    leader.end_all(exit_code=3).sync()
    assert member.sync().told_to_stop == []
    pool.pass_time(31)
    assert member.sync().told_to_stop != []
    member.end_all("stopped").sync()
    assert pool.task(bundle)["reason"] == "exit code 3"


def test_a_held_task_is_lent_again_only_when_every_member_has_stopped_it(pool, world):
    bundle, leader, member = world
    pool.act(Cause.HELD, bundle)
    pool.act(Cause.RELEASED, bundle)
    assert leader.sync().told_to_stop != []
    assert leader.end_all("stopped").sync().running == []
    assert member.sync().end_all("stopped").sync().running == leader.sync().running == [(bundle, 0)]


def test_a_grant_that_was_lost_on_its_way_is_made_afresh(pool):
    site = pool.site(TWO)
    pool.submit(5)
    site.provision()
    first, second = (pilot.end_all().sync() for pilot in start(site))
    bundle = pool.submit(mpi_ranks=8)
    first.sync()
    second.deliver(second.request())
    second.sync()
    first.sync().end_all("stopped").sync()
    assert second.sync().running == first.running == [(bundle, 0)]
    assert task_of(first).command["gang"]["secret"] == task_of(second).command["gang"]["secret"]


def test_a_stream_of_serial_tasks_does_not_starve_a_gang_and_nor_do_two_gangs_block_each_other(pool):
    site, serial = pool.site(TWO, max_allocations=1), pool.submit(1000, expected_runtime=10)
    site.provision()
    pilots = start(site)
    gangs = pool.submit(mpi_ranks=8), pool.submit(mpi_ranks=7)
    for step in range(60):
        pool.now += 10
        pilot = pilots[step % 2]
        for task in list(pilot.holdings.running.values())[:1]:
            pilot.end(task)
        pilot.sync()
    assert [pool.states(bundle) for bundle in gangs] == [{"done": 1}] * 2
    assert pool.states(serial)["running"] > 4


def test_an_idle_pilot_stays_while_its_allocation_works(pool):
    site = pool.site(TWO)
    pool.submit()
    site.provision()
    busy, idle = start(site)
    assert idle.deliver(idle.request())["stay"]
    busy.end_all().sync()
    assert not idle.deliver(idle.request())["stay"]


@pytest.mark.parametrize(
    ("needs", "count", "shapes"),
    [
        ({"mpi_ranks": 4}, 1, [ONE]),
        ({"mpi_ranks": 6}, 2, [TWO, TWO]),
        ({"mpi_ranks": 2, "mpi_ranks_per_node": 1}, 4, [TWO]),
        ({"mpi_ranks": 2, "memory": 5 * GB}, 1, [TWO]),
    ],
)
def test_several_nodes_are_asked_for_only_when_one_will_not_do(pool, needs, count, shapes):
    site = pool.site(TWO, ONE)
    pool.submit(count, **needs)
    assert (site.provision(), site.to_cancel()) == (shapes, [])


@pytest.mark.parametrize(
    ("needs", "message"),
    [
        ({"mpi_ranks": 10}, "asks 5 CPUs on each of 2 nodes for its 10 ranks; the largest shape has 4 CPUs"),
        ({"mpi_ranks": 3, "mpi_ranks_per_node": 1}, "asks 3 nodes; the largest allocation has 2"),
    ],
)
def test_a_world_that_fits_no_allocation_says_so(pool, needs, message):
    site = pool.site(ONE, TWO)
    assert pool.why(pool.submit(**needs))[0].message.startswith(message)
    assert site.provision() == []
