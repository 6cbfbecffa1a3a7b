"""An allocation draws power until its last task ends, so the planner fills those that stay and lets others end."""

import pytest

from support.plans import GPU_NODE, HOUR, MINUTE, NOW, flexible, follow, plain, site, starting
from towline_broker.planner.outlook import Running
from towline_broker.scheduling.pool import Session

HALF_IDLE = {"cpus": 4, "watts": 400, "idle_watts": 200}
COAL = site("coal", {0: 900, 40 * HOUR: 900})


def busy_site(rows, *allocations):
    """Each allocation is given as its busy lanes and the time that they have left. Gives the site and its demands."""
    (offer,) = site("a", None, HALF_IDLE).offers.values()
    demands, pilots, running = [], [], []
    for number, (lanes, left) in enumerate(allocations):
        demands.append(plain(0, left))
        pilots.append(Session(number, "pilot", 0, 0, "node", offer=offer, allocation_id=number))
        pilots[-1].lanes = {demands[-1].group: lanes}
        running.append(Running(demands[-1].group, lanes, NOW, allocation_ids=[number]))
    return site("a", rows, HALF_IDLE, running, pilots, max_allocations=3), demands


def test_a_task_goes_to_the_allocation_that_outlasts_it_and_not_to_a_fuller_one_that_is_about_to_end():
    here, others = busy_site({0: 50}, (3, 5 * MINUTE), (1, 3 * HOUR))
    moves = flexible(1, HOUR, 9 * HOUR)
    follow([moves, *others], [here, COAL])
    assert [pilot.suits(moves, NOW) for pilot in here.pilots] == [False, True]


@pytest.mark.parametrize(("left", "starts"), [(3 * HOUR, {"a": 2}), (5 * MINUTE, {}), (30 * HOUR, {})])
def test_room_that_would_idle_now_but_not_in_the_window_is_used_on_dirtier_power(left, starts):
    here, others = busy_site({0: 400, 4 * HOUR: 280, 40 * HOUR: 280}, (2, left))
    waits = flexible(4, HOUR, 20 * HOUR)
    follow([waits, *others], [here])
    assert starting(waits) == starts


@pytest.mark.parametrize("cpus", [2, 4, 16, 128])
def test_a_lone_task_takes_its_window_however_much_of_the_node_it_leaves_idle(cpus):
    lone = flexible(1, HOUR, 20 * HOUR)
    follow([lone], [site("a", {0: 50, 3 * HOUR: 500}, {**HALF_IDLE, "cpus": cpus}), COAL])
    assert starting(lone) == {"a": 1}


@pytest.mark.parametrize(("tasks", "starts"), [(1, {}), (4, {"a": 4})])
def test_where_power_is_barely_worth_using_only_a_full_allocation_is_opened(tasks, starts):
    """The other group needs so much of the site's dirtier hours that those set the price."""
    rows = {0: 400, 2 * HOUR: 440, 30 * HOUR: 100, 32 * HOUR: 440, 60 * HOUR: 440}
    first, backlog = flexible(tasks, HOUR, 40 * HOUR), flexible(60, HOUR, 50 * HOUR)
    follow([first, backlog], [site("a", rows, HALF_IDLE, max_allocations=2)])
    assert starting(first) == starts


def test_many_small_bundles_share_one_large_node():
    bundles = [flexible(1, HOUR, 20 * HOUR) for _ in range(200)]
    follow(bundles, [site("a", {0: 400, HOUR: 480, 40 * HOUR: 480}, {**HALF_IDLE, "cpus": 128}), COAL])
    assert sum(starting(each).get("a", 0) for each in bundles) == 128


def test_a_lone_task_takes_its_window_though_a_higher_clock_would_shorten_the_idling():
    lone, node = flexible(1, HOUR, 24 * HOUR, cpus=8, gpus=1), {**GPU_NODE, "cpus": 32, "gpus": 4, "watts": 400}
    follow([lone], [site("a", {0: 50, 6 * HOUR: 500, 40 * HOUR: 500}, node, gpu_clocks=True)])
    assert starting(lone) == {"a": 1}


def test_cores_that_no_such_task_could_use_do_not_count_against_starting():
    bundles = [flexible(8, HOUR, 30 * HOUR, memory=32 * 2**30) for _ in range(8)]
    rows = {0: 150, 6 * HOUR: 100, 8 * HOUR: 500, 60 * HOUR: 500}
    follow(bundles, [site("a", rows, {"cpus": 128, "memory": 256 * 2**30, "watts": 700})])
    assert sum(starting(each).get("a", 0) for each in bundles) == 8
