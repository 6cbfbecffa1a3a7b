"""N10: when the broker's clock is set by an hour, every timer runs on as if it had not been."""

import asyncio

import pytest

from support.pool import LEASE
from towline_broker.clock import Clock
from towline_broker.tasks.periodic import PeriodicJudge


@pytest.fixture(params=[3600, -3600])
def jump(pool, request):
    def set_the_clock():
        before = system = pool.now
        clock = Clock(lambda: system, lambda: 0.0)
        system += request.param
        assert clock() == before
        pool.do(clock.catch_up, pool.broker)
        pool.now = clock()
        assert pool.now == system

    return set_the_clock


@pytest.mark.parametrize("restarts", [False, True])
def test_a_pilot_behind_a_dead_relay_keeps_its_task_until_its_wall_time_is_out(pool, jump, restarts):
    site, bundle = pool.site(ssh="head", orphan_timeout=600, spool="~/spool"), pool.submit()
    site.provision()
    site.start(relayed=True)
    jump()
    if restarts:
        pool.restart()
    pool.pass_time(3600 + LEASE - 1)
    assert pool.states(bundle) == {"running": 1}
    pool.pass_time(2)
    assert pool.states(bundle) == {"queued": 1}


def test_a_policy_sees_how_long_a_task_has_really_run(pool, jump):
    bundle = pool.submit(policy={"periodic_hold": "JobStatus == 2 && time() - JobCurrentStartDate > 10"})
    pool.pilot()
    jump()
    for seconds, state in ((9, "running"), (2, "held")):
        pool.pass_time(seconds)
        asyncio.run(PeriodicJudge(pool.broker).round())
        assert pool.states(bundle) == {state: 1}


def test_a_failing_site_is_left_alone_for_its_usual_pause(pool, jump):
    site = pool.site()
    pool.submit()
    site.provision()
    site.lose_all_jobs()
    site.poll()
    jump()
    assert not site.provision()
    pool.pass_time(6)
    assert site.provision()
