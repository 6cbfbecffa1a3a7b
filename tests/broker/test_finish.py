"""The finishing time that `status` gives."""

import pytest

from support.pool import simulate
from towline_broker.finish import estimate
from towline_broker.forecasts import keeping
from towline_broker.lifetimes.estimates import Estimate, Staging, Wait
from towline_broker.lifetimes.survival import Survival
from towline_broker.tasks import control, listing
from towline_core.forecast import Forecast
from towline_core.forecast_reading import Reading
from towline_core.lifecycle import Cause
from towline_core.site import Shape

HOUR = 3600


def hours_left(pool, bundle):
    alice = pool.user("alice")

    def job(tx, broker):
        return estimate.with_finish(tx, broker, listing.status(tx, broker, listing.find_bundle(tx, alice, bundle)))

    finish = pool.do(job, pool.broker)["finish"]
    return finish and pytest.approx((finish - pool.now) / HOUR, abs=0.01)


def knowing(monkeypatch, known):
    """As if every offer had this history."""
    real = estimate.current_queue

    def current_queue(tx, broker):
        queue = real(tx, broker)
        offers = [offer for site in broker.sites.all(tx).values() for offer in site.offers.values()]
        for offer in (*offers, *(session.offer for session in broker.pool.sessions.values())):
            offer.estimate = known
        return queue

    monkeypatch.setattr(estimate, "current_queue", current_queue)


@pytest.mark.parametrize(("size", "hours"), [(12, 4), (3, 1)])
def test_it_holds_from_the_start_of_a_steady_bundle_to_its_end(pool, size, hours):
    bundle, end = pool.submit(size, expected_runtime=HOUR), pool.now + hours * HOUR
    pilot = pool.pilot(cpus=3)
    assert hours_left(pool, bundle) == hours
    for _ in simulate(pool, [pilot], hours * HOUR, lambda bundle: HOUR, step=HOUR / 2):
        assert hours_left(pool, bundle) == ((end - pool.now) / HOUR or None)


def test_the_rate_overrules_what_was_expected(pool):
    bundle = pool.submit(1000, expected_runtime=HOUR)
    list(simulate(pool, [pool.pilot(cpus=2)], 180, lambda bundle: 36, step=36))
    assert hours_left(pool, bundle) == 990 * 18 / HOUR


def test_the_first_ending_is_enough(pool):
    bundle, pilot = pool.submit(5), pool.pilot()
    assert hours_left(pool, bundle) is None
    pool.now += HOUR
    pilot.end_all().sync()
    assert hours_left(pool, bundle) == 4


@pytest.mark.parametrize("doubt", ["no pilot", "overdue", "paused", "held", "some cannot run", "its pilot ends first"])
def test_it_says_nothing_rather_than_guess(pool, doubt):
    bundle = pool.submit(1 if doubt == "overdue" else 5, expected_runtime=HOUR)
    if doubt != "no pilot":
        pool.pilot(walltime=2.5 * HOUR if doubt == "its pilot ends first" else None)
    if doubt == "overdue":
        pool.now += 1.1 * HOUR
    if doubt == "paused":
        pool.do(control.set_paused, pool.broker, bundle, True)
    if doubt == "held":
        pool.act(Cause.HELD, bundle)
    if doubt == "some cannot run":
        pool.edit(bundle, 4, cpus=64)
    assert hours_left(pool, bundle) is None


def test_queued_allocations_count_once_their_wait_is_known(pool, monkeypatch):
    bundle, site = (
        pool.submit(8, expected_runtime=HOUR, bulky=["data"]),
        pool.site(Shape(4, 10 * HOUR), max_allocations=1),
    )
    site.provision()
    pool.now += HOUR
    assert hours_left(pool, bundle) is None
    knowing(monkeypatch, Estimate(staging=Staging({"data": HOUR / 2}, 3), wait=Wait(3 * HOUR, False, 5)))
    assert hours_left(pool, bundle) == 2 + 0.5 + 2
    pool.now += 6 * HOUR
    assert hours_left(pool, bundle) is None


def test_pilots_that_die_put_it_off_by_the_work_that_they_lose(pool, monkeypatch):
    bundle, site = pool.submit(400, expected_runtime=HOUR), pool.site(Shape(4, 1000 * HOUR), max_allocations=1)
    site.provision()
    site.start()
    assert hours_left(pool, bundle) == 100
    knowing(monkeypatch, Estimate(Survival((0.0,), (1 / HOUR,))))
    # Where pilots live an hour on average, an hour's task takes e - 1 hours.
    assert hours_left(pool, bundle).expected == pytest.approx(100 * 1.718, rel=0.02)


def test_it_allows_for_a_wait_for_clean_power(pool):
    site = pool.site(Shape(4, 12 * HOUR), forecast="/grid.csv")
    forecast = Forecast((pool.now, pool.now + 5 * HOUR, pool.now + 24 * HOUR), (480.0, 60.0, 60.0))
    pool.do(keeping.record, pool.broker, site.id, Reading(forecast), None)
    bundle = pool.submit(4, expected_runtime=HOUR, finish_by=20 * HOUR, optimize="carbon")
    assert hours_left(pool, bundle) == 5 + 1
