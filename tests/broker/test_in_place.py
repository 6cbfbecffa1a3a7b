"""A task that writes in place is granted again only once its old attempt must have stopped."""

from towline_core.lifecycle import Cause
from towline_core.site import Shape
from towline_pilot.holdings import last_word


def silenced(pool, **pilot):
    bundle, silent = pool.submit(in_place=True), pool.pilot(**pilot)
    pool.pass_time(600)
    assert pool.pilot().running == []
    return bundle, silent


def test_its_pilot_may_come_back_and_finish_it(pool):
    bundle, silent = silenced(pool, walltime=3600)
    assert "may be writing in place, so it has 51m30s more" in pool.why(bundle)[0].message
    silent.end_all().sync()
    assert (pool.task(bundle)["state"], pool.task(bundle)["attempts"]) == ("done", 1)


def test_it_runs_again_after_the_wall_time_also_across_a_restart(pool):
    bundle, _ = silenced(pool, walltime=3600)
    pool.restart()
    pool.pass_time(3000)
    assert pool.states(bundle) == {"running": 1}
    pool.pass_time(100)
    assert pool.states(bundle) == {"queued": 1}


def test_a_jump_of_the_broker_s_date_does_not_end_the_wait(pool):
    bundle, _ = silenced(pool, walltime=3600)
    pool.now += 3600
    pool.pass_time(1)
    assert pool.states(bundle) == {"running": 1}


def test_or_without_one_after_the_orphan_timeout(pool):
    bundle, _ = silenced(pool, orphan_timeout=7200)
    pool.pass_time(6700)
    assert pool.states(bundle) == {"queued": 1}


def test_or_at_its_guardian_s_last_word(pool):
    bundle, silent = silenced(pool, walltime=3600)
    silent.deliver(last_word(silent.name))
    assert pool.states(bundle) == {"queued": 1}


def test_or_when_its_owner_says_so(pool):
    bundle, _ = silenced(pool, walltime=3600)
    pool.act(Cause.HELD, bundle)
    pool.act(Cause.RELEASED, bundle)
    pool.pass_time(1)
    assert pool.pilot().running == [(bundle, 0)]


def test_or_when_its_allocation_has_ended(pool):
    bundle, site = pool.submit(in_place=True), pool.site(Shape(1, 3600))
    site.provision()
    site.start()
    pool.pass_time(600)
    assert pool.states(bundle) == {"running": 1}
    site.lose_all_jobs()
    assert pool.states(bundle) == {"queued": 1}
