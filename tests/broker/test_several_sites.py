"""Spreading, paying, reservations, and what a site's keeper can do."""

import pytest

from support.pool import LEASE
from towline_broker.pilots import leases
from towline_broker.sites import allocations
from towline_core.errors import InputError
from towline_core.site import Shape
from towline_sites import FullError, SiteError

PAID = Shape(4, 3600, price=2.0)


def why(pool, bundle):
    reason = pool.why(bundle)[0]
    return "\n".join([reason.message, *reason.details])


def test_a_slow_queue_spreads_the_work_and_the_loser_is_cancelled(pool):
    slow, other = pool.site(name="slow"), pool.site(name="other")
    pool.submit(4)
    assert (len(slow.provision()), other.provision()) == (1, [])
    pool.pass_time(31)
    assert (slow.provision(), len(other.provision())) == ([], 1)
    assert slow.to_cancel() == other.to_cancel() == []
    other.start()
    assert slow.to_cancel() == ["1"]


def test_a_paid_site_is_asked_last_and_the_cheaper_of_two_first(pool):
    dear, cloud = pool.site(Shape(4, 3600, price=9.0), name="dear"), pool.site(PAID, name="cloud")
    free, bundle = pool.site(name="free"), pool.submit(4)
    assert dear.provision() == cloud.provision() == []
    assert len(free.provision()) == 1
    pool.pass_time(200)
    assert cloud.provision() == []
    assert "site cloud costs money, so free may first try for 5m" in why(pool, bundle)
    pool.pass_time(101)
    assert (dear.provision(), cloud.provision()) == ([], [PAID])


@pytest.mark.parametrize(("count", "is_paid_for"), [(40, False), (400, True)])
def test_beside_a_free_site_at_its_cap_only_work_that_would_take_long_is_paid_for(pool, count, is_paid_for):
    free, cloud = pool.site(name="free", max_allocations=1), pool.site(PAID, name="cloud")
    pool.submit(count)
    free.provision()
    pilot = free.start()
    assert cloud.provision() == []
    pool.now += 5
    pilot.end_all().sync()
    assert bool(cloud.provision()) == is_paid_for


@pytest.mark.parametrize("error", [SiteError("invalid account"), FullError("no host has room")])
def test_a_paid_site_does_not_wait_for_a_free_one_that_cannot_help(pool, error):
    free, cloud = pool.site(name="free"), pool.site(PAID, name="cloud")
    pool.submit()
    pool.do(allocations.record_refusal, pool.broker, free.step().order.tag, error)
    assert cloud.provision() == [PAID]


def test_spending_is_set_aside_beforehand_refunded_and_not_forgotten_with_the_site(pool):
    site, bundle = pool.site(PAID, max_spend=5.0), pool.submit(100)
    assert len(site.provision()) == 2
    site.start(0), site.start(1)
    assert (site.provision(), site.show()["spent"]) == ([], 4.0)
    pool.now += 2700
    site.remove()
    site.lose_all_jobs()
    site = pool.site(PAID, max_spend=5.0)
    assert (site.show()["spent"], len(site.provision())) == (3.0, 1)
    site.start()
    pool.now += 3600
    site.lose_all_jobs()
    assert site.provision() == []
    assert "has spent or set aside 5.00 of its max_spend" in why(pool, bundle)
    pool.now += 30 * 86400
    assert site.provision() != []


def test_a_cap_below_one_allocation_is_refused(pool):
    with pytest.raises(InputError, match="may cost 2, which is more than max_spend"):
        pool.site(PAID, max_spend=1.0)


def test_pilots_are_queued_for_a_reservation_within_its_window_and_other_sites_are_tried_meanwhile(pool):
    window = {"reservation": "r1", "reservation_start": pool.now + 7200, "reservation_end": pool.now + 9000}
    booked, bundle = pool.site(Shape(4, 3600, **window), name="booked"), pool.submit(20)
    assert len(booked.provision()) == 5
    assert {request.walltime for request in booked.requests} == {1680}
    assert why(pool, bundle).startswith("5 allocations queued for reservation r1 at site booked, which starts at ")
    assert pool.site(name="other").provision() != []


def test_a_reservation_that_is_over_is_not_asked_for(pool):
    site, bundle = pool.site(Shape(4, 3600, reservation="r1", reservation_end=pool.now - 1)), pool.submit()
    assert site.provision() == []
    assert "reservation r1 at site cluster has too little time left" in why(pool, bundle)


def test_a_pause_lets_running_tasks_finish_and_starts_nothing(pool):
    site, bundle = pool.site(), pool.submit(12)
    site.provision()
    pilot = site.start()
    site.steer("paused")
    assert (site.provision(), site.to_cancel()) == ([], ["2", "3"])
    assert pilot.end_all().sync().running == []
    assert (pool.states(bundle), why(pool, bundle).split("\n")[0]) == (
        {"done": 4, "queued": 8},
        "site cluster is paused",
    )
    site.steer("active")
    assert len(pilot.sync().running) == 4


def test_a_drain_takes_only_what_ends_in_time_and_then_hands_back_the_rest(pool):
    site, long = pool.site(), pool.submit()
    site.provision()
    pilot = site.start()
    site.steer("draining", pool.now + 600)
    short, _, _ = pool.submit(expected_runtime=60), pool.submit(expected_runtime=900), pool.submit()
    assert pilot.sync().running == [(long, 0), (short, 0)]
    pool.now += 600
    site.step()
    assert pilot.deliver(pilot.request())["leave"]
    pilot.leave()
    site.lose_all_jobs()
    assert (site.show()["state"], pool.states(long), site.provision()) == ("drained", {"queued": 1}, [])


def test_removing_a_site_that_does_not_answer_frees_its_tasks_and_names_its_jobs(pool):
    site, bundle = pool.site(), pool.submit()
    site.provision()
    site.start()
    pool.do(allocations.record_outage, site.id, SiteError("timed out"))
    assert (site.remove(), pool.states(bundle)) == (["1"], {"queued": 1})


def test_under_run_as_a_pilot_serves_one_user_and_a_full_site_makes_room_for_another(pool):
    site, first = pool.site(run_as="user", max_allocations=2), pool.submit(100, user="bob")
    site.provision()
    older, newer = site.start(0), site.start(1)
    second = pool.submit(100, user="carol")
    assert site.provision() == []
    assert {bundle for bundle, _ in older.end_all().sync().running} == {first}
    assert newer.end_all().sync().running == []
    site.step()
    newer.leave()
    del site.jobs[site.requests[1].tag]
    site.poll()
    site.provision()
    assert [request.user for request in site.requests] == ["bob", "bob", "carol"]
    assert {bundle for bundle, _ in site.start(2).running} == {second}


def test_under_run_as_one_broken_account_holds_up_nobody_else(pool):
    site, bundle = pool.site(run_as="user"), pool.submit(user="bob")
    pool.do(allocations.record_refusal, pool.broker, site.step().order.tag, SiteError("invalid account"))
    pool.submit(user="carol")
    site.provision()
    assert [request.user for request in site.requests] == ["carol"]
    assert "invalid account" in why(pool, bundle)


@pytest.mark.parametrize(("spool", "patience"), [(None, 600), ("~/spool", 3600 + LEASE)])
def test_a_pilot_keeps_its_tasks_while_its_relay_is_down_for_as_long_as_it_could_keep_results(pool, spool, patience):
    site, bundle = pool.site(ssh="head", orphan_timeout=600, spool=spool), pool.submit()
    site.provision()
    site.start(relayed=True)
    pool.pass_time(patience - 1)
    assert "whose relay is down" in why(pool, bundle)
    pool.pass_time(2)
    assert pool.states(bundle) == {"queued": 1}


def test_a_pilot_that_is_silent_behind_a_working_relay_is_given_up(pool):
    site, bundle = pool.site(ssh="head"), pool.submit()
    site.provision()
    site.start(relayed=True)
    pool.pass_time(LEASE + 1)
    pool.do(leases.note_link, pool.broker, site.id, 0.0, LEASE + 1)
    pool.pass_time(1)
    assert pool.states(bundle) == {"queued": 1}


def test_a_resting_desktop_is_quoted_and_is_no_supply(pool):
    desktop = pool.pilot(cpus=4)
    desktop.holdings.resting = "it is on battery"
    bundle = pool.submit()
    assert desktop.sync().running == []
    assert "node, as it is on battery" in why(pool, bundle)
    assert len(pool.site().provision()) == 1
