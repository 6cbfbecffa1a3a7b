"""Who goes next: fair share, priorities, and room for wide tasks."""

from collections import Counter

import pytest

from support.pool import simulate
from towline_broker.accounts import set_group_weight
from towline_broker.scheduling.demand import set_limit
from towline_broker.scheduling.shares import HALF_LIFE, charge, load_shares


def bundles_running(*pilots):
    return Counter(bundle for pilot in pilots for bundle, _ in pilot.running)


@pytest.mark.parametrize("runtime, sizes", [(1.0, [20]), (1.0, [5] * 4), (0.2, [10] * 2), (1.0, [1] * 20)])
def test_a_second_user_gets_half_behind_a_long_queue(pool, runtime, sizes):
    pool.submit(5000, user="bob")
    pilots = [pool.pilot(cpus=cpus, trusted=True) for cpus in sizes]
    list(simulate(pool, pilots, 2, lambda bundle: runtime, step=0.1))
    second = pool.submit(5000, user="carol")
    steps = list(simulate(pool, pilots, 10, lambda bundle: runtime, step=0.1))[50:]
    assert 0.45 <= sum(bundle == second for running in steps for bundle, _ in running) / (20 * len(steps)) <= 0.55


def test_groups_share_by_weight_and_their_members_equally(pool):
    pool.do(set_group_weight, "physics", 3)
    for name, group in (("bob", "physics"), ("carol", "physics"), ("dave", None)):
        pool.user(name, group=group)
        pool.submit(100, user=name)
    assert bundles_running(pool.pilot(cpus=40, trusted=True)) == {1: 15, 2: 15, 3: 10}


def test_recent_use_counts_against_a_user_and_fades(pool):
    bob = pool.user("bob").user_id
    pool.do(charge, bob, 2 * HALF_LIFE / 0.693147)
    pool.submit(100, user="bob")
    pool.submit(100, user="carol")
    assert bundles_running(pool.pilot(cpus=40, trusted=True)) == {1: 10, 2: 30}
    pool.now += HALF_LIFE
    assert pool.do(load_shares).by_user[bob].recent_cores == pytest.approx(1.0)


def test_one_slot_is_taken_in_turns(pool):
    pool.submit(20, user="bob")
    pool.submit(20, user="carol")
    steps = simulate(pool, [pool.pilot(trusted=True)], 40, lambda bundle: 2, step=2)
    assert Counter(running[0][0] for running in steps) == {1: 10, 2: 10}


def test_a_users_bundles_go_by_priority_and_then_in_order(pool):
    for priority in (0, 0, 5, -1):
        pool.submit(2, priority=priority)
    pilot = pool.pilot()
    order = [pilot.running[0], *(running[0] for running in simulate(pool, [pilot], 14, lambda bundle: 2, step=2))]
    assert order == [(3, 0), (3, 1), (1, 0), (1, 1), (2, 0), (2, 1), (4, 0), (4, 1)]


def test_priority_takes_nothing_from_other_users(pool):
    pool.submit(10, user="bob", priority=1000)
    pool.submit(10, user="carol")
    assert bundles_running(pool.pilot(cpus=4, trusted=True)) == {1: 2, 2: 2}


@pytest.mark.parametrize("runtime", [0.05, 1.5])
@pytest.mark.parametrize("user", ["alice", "bob"])
@pytest.mark.parametrize("needs", [{"cpus": 8}, {"mpi_ranks": 8}, {"memory": 8 << 30}])
def test_a_wide_task_starts_while_small_ones_keep_coming(pool, runtime, user, needs):
    pilot = pool.pilot(cpus=8, trusted=True)
    small = pool.submit(3000, memory=1 << 30)
    list(simulate(pool, [pilot.sync()], 1, lambda bundle: runtime))
    for offset, task in enumerate(pilot.holdings.running.values()):
        task.since -= offset * runtime / 8  # so that they never end together
    wide = pool.submit(user=user, **needs)
    steps = list(simulate(pool, [pilot], 7, lambda bundle: runtime))
    assert pool.states(wide) == {"done": 1}
    assert [bundle for bundle, _ in steps[-1]] == [small] * 8


def test_only_one_pilot_drains_for_one_wide_task(pool):
    pool.submit(100)
    pilots = [pool.pilot(cpus=4) for _ in range(3)]
    pool.pass_time(10)
    pool.submit(cpus=4)
    for pilot in pilots:
        pilot.end(next(iter(pilot.holdings.running.values())))
    assert sorted(len(pilot.sync().running) for pilot in pilots) == [3, 4, 4]


def test_no_pilot_drains_for_a_task_that_it_could_never_run(pool):
    pool.submit(cpus=16)
    pool.submit(100)
    assert len(pool.pilot(cpus=4).sync().running) == 4


def test_wide_tasks_do_not_starve_small_ones_either(pool):
    wide, small = pool.submit(100, cpus=8), pool.submit(100)
    list(simulate(pool, [pool.pilot(cpus=8)], 20, lambda bundle: 2, step=1))
    assert (pool.states(wide)["done"], pool.states(small)["done"]) == (5, 40)


def test_a_task_that_needs_several_units_of_a_limit_is_not_starved(pool):
    pool.do(set_limit, "licence", 2)
    pool.submit(100, concurrency_limits={"licence": 1})
    pilot = pool.pilot(cpus=4, trusted=True)
    next(iter(pilot.holdings.running.values())).since -= 1
    greedy = pool.submit(user="bob", concurrency_limits={"licence": 2})
    list(simulate(pool, [pilot], 6, lambda bundle: 2, step=0.5))
    assert (pool.states(greedy), len(pilot.running)) == ({"done": 1}, 2)
