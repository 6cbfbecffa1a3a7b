"""A live broker learns from its pilots, and places and provisions by that."""

from collections import Counter

import pytest

from support.pool import LEASE
from towline_broker.lifetimes.learning import learn
from towline_broker.store import tables
from towline_core.lifecycle import Cause
from towline_core.site import Shape
from towline_wire.template import value_hole

MINUTE, HOUR, DAY = 60, 3600, 86400
DATA = ["data"]
NODE = Shape(1, 20 * HOUR)


def catch_up(pool):
    pool.now += 30
    for _ in getattr(pool, "brokers", [pool.broker]):
        pool.do(learn, pool.broker)


def tell(pilot, **news):
    request = pilot.request() | news
    pilot.holdings.apply(request, pilot.deliver(request), pilot._pool.now)
    return pilot


def stage(pilot, seconds, key="data"):
    return tell(pilot, cached=[key], fetched={key: seconds})


def evict(pilot):
    pilot.holdings.phase = "leaving"
    tell(pilot.end_all("evicted"), evicted=True)


def start_all(site):
    """A site is asked for only a few until a pilot has come."""
    pilots = []
    while count := len(site.provision()):
        pilots += [site.start(number) for number in range(-count, 0)]
    return pilots


def teach(pool, site, name, lives, staging=25 * MINUTE, **needs):
    """Its pilots are taken back at these ages, in minutes."""
    bundle = pool.submit(len(lives), sites=[name], bulky=DATA, **needs)
    pilots, began = start_all(site), pool.now
    assert len(pilots) == len(lives)
    for pilot, minutes in zip([stage(pilot, staging) for pilot in pilots], lives, strict=True):
        pool.now = began + minutes * MINUTE
        evict(pilot)
    pool.act(Cause.CANCELLED, bundle)
    site.lose_all_jobs()
    catch_up(pool)


def lengths(pool, *counts_and_minutes, **needs):
    """One bundle, with tasks of several lengths."""
    rows = [[minutes * MINUTE] for count, minutes in counts_and_minutes for _ in range(count)]
    return pool.submit(len(rows), rows=rows, bulky=DATA, expected_runtime=value_hole(0), **needs)


@pytest.fixture
def spot(pool):
    site = pool.site(NODE, name="spot", max_allocations=8)
    teach(pool, site, "spot", [26, 33, 38, 43, 47, 52, 57, 64])
    return site


@pytest.fixture
def stable(pool):
    return pool.site(NODE, name="stable", max_allocations=2)


def test_only_pilots_that_were_taken_away_are_deaths(pool):
    site = pool.site(Shape(1, HOUR), max_allocations=6)
    pool.submit(6)
    evicted, _silent, returning, idle, timed_out, living = start_all(site)
    pool.now += 10 * MINUTE
    evict(evicted)
    idle.leave()
    pool.pass_time(LEASE / 2)
    for pilot in (timed_out, living):
        pilot.sync()
    pool.pass_time(LEASE * 0.75)
    returning.sync()
    pool.now += 47 * MINUTE
    evict(timed_out)
    assert [row.died for row in pool.rows(tables.pilots.select().order_by("id"))] == [True, True] + [False] * 4
    pool.restart()
    (shown,) = site.show()["estimates"]
    assert (shown["pilots"], shown["deaths"], shown["mean_lifetime"]) == (6, 2, None)
    assert shown["words"]["lifetime"].endswith("2 of 6 pilots died early, in too few incidents to go by")


def test_pilots_that_we_cancel_are_not_deaths(pool):
    site = pool.site(NODE)
    pool.submit(3)
    pilots = start_all(site)
    site.steer("draining", drain_by=pool.now)
    site.step()
    evict(pilots[0])
    site.lose_all_jobs()
    assert [(each["pilots"], each["deaths"]) for each in site.show()["estimates"]] == [(3, 0)]


def test_a_pilot_that_is_passed_over_is_no_strike_against_its_site(pool, spot, stable):
    pool.submit(1, sites=["spot"])
    spot.provision()
    pool.act(Cause.CANCELLED, 2)
    pool.submit(6, bulky=DATA, expected_runtime=4 * HOUR)
    pilot = spot.start(-1)
    assert pilot.running == []
    pilot.leave()
    spot.lose_all_jobs()
    assert spot.show()["last_error"] is None


def test_site_show_gives_the_estimates(pool, spot, stable):
    (shown,) = spot.show()["estimates"]
    assert 45 * MINUTE < shown["mean_lifetime"] < 65 * MINUTE
    assert shown["staging"] == {"least": 25 * MINUTE, "most": 25 * MINUTE}
    assert shown["words"]["staging"] == "about 25m for a large input or image, by 8 fetches"
    assert shown["words"]["queue_wait"] == "about 0s, by 8 allocations"
    assert shown["words"]["lifetime"].endswith("8 of 8 pilots died early")
    assert stable.show()["estimates"] == []


def test_allocations_given_up_in_the_queue_show_that_the_wait_is_longer(pool):
    site = pool.site(NODE)
    bundle = pool.submit(3)
    site.provision()
    pool.now += 2 * HOUR
    pool.act(Cause.CANCELLED, bundle)
    site.step()
    pool.now += HOUR
    site.lose_all_jobs()
    assert site.show()["estimates"][0]["words"]["queue_wait"] == "more than 2h, by 3 allocations"


def test_a_site_that_would_only_waste_is_not_asked_and_why_says_so(pool, spot, stable):
    bundle = pool.submit(6, bulky=DATA, expected_runtime=4 * HOUR)
    assert (spot.provision(), len(start_all(stable))) == ([], 2)
    (reason,) = pool.why(bundle)
    passed_over, estimates = reason.details[-2:]
    assert passed_over.startswith("Also: site spot is passed over: a task of 4h would reach its end 1% of the time")
    assert estimates.startswith("At site spot, this data takes about 25m to stage; pilots live about ")


def test_an_avoided_site_is_tried_again_once_its_history_has_faded(pool, spot, stable):
    pool.submit(6, bulky=DATA, expected_runtime=4 * HOUR)
    assert spot.provision() == []
    pool.now += 5 * DAY
    catch_up(pool)
    assert spot.provision()


@pytest.mark.parametrize("hindrance", ["sites", "paused", "slow queue", "taken", "hung"])
def test_nothing_starves_for_a_steadier_site_that_it_cannot_have(pool, spot, stable, hindrance):
    if hindrance == "paused":
        stable.steer("paused")
    elif hindrance == "taken":
        pool.submit(2, sites=["stable"])
        start_all(stable)
    bundle = pool.submit(3, bulky=DATA, expected_runtime=HOUR, sites=["spot"] if hindrance == "sites" else None)
    if hindrance in ("slow queue", "hung"):
        start_all(stable) if hindrance == "hung" else stable.provision()
        assert spot.provision() == []
        pool.now += 12 * HOUR
        catch_up(pool)
    assert [task[0] for task in start_all(spot)[0].running] == [bundle]


def test_long_tasks_go_to_the_steady_site_and_short_ones_to_the_other(pool, spot, stable):
    lengths(pool, (100, 5), (8, 240), (100, 10))
    steady, shaky = start_all(stable), start_all(spot)
    assert [pilot.running[0][1] for pilot in steady] == [100, 101]
    assert len(shaky) == 8
    assert all(not 100 <= pilot.running[0][1] < 108 for pilot in shaky)


def test_the_steady_site_is_asked_though_the_other_would_take_every_task(pool, stable):
    spot = pool.site(Shape(16, 20 * HOUR), name="spot", max_allocations=8)
    teach(pool, spot, "spot", [26, 33, 38, 43, 47, 52, 57, 64], cpus=16)
    pool.submit(48, bulky=DATA, expected_runtime=20 * MINUTE)
    assert (len(spot.provision()), len(stable.provision()), stable.to_cancel()) == (3, 2, [])


def test_a_task_that_saves_its_state_goes_where_a_plain_one_would_not(pool, spot, stable):
    saving = pool.submit(6, bulky=DATA, expected_runtime=4 * HOUR, checkpoints=True)
    assert {pilot.running[0][0] for pilot in start_all(spot)} == {saving}


def test_an_old_pilot_leaves_a_task_to_a_new_one(pool):
    site = pool.site(NODE, max_allocations=8)
    teach(pool, site, "cluster", [58, 59, 60, 61, 62, 63, 64, 65], staging=1)
    bundle = pool.submit(9, expected_runtime=25 * MINUTE)
    pilot = start_all(site)[0]
    pool.now += 50 * MINUTE
    assert pilot.end_all(runtime=25 * MINUTE).sync().running == []
    assert "8 pilots are passed over: at that age a task of 25m" in " ".join(pool.why(bundle)[0].details)


def test_no_pilot_stages_for_tasks_that_those_with_the_data_will_finish_first(pool):
    site = pool.site(NODE)
    pool.submit(1, bulky=DATA, expected_runtime=MINUTE)
    (pilot,) = start_all(site)
    stage(pilot, 25 * MINUTE).end_all().sync()
    catch_up(pool)
    few = pool.submit(10, bulky=DATA, expected_runtime=MINUTE)
    assert site.provision() == []
    assert "staging would take 25m, and the pilots that have the data" in pool.why(few)[0].details[0]
    pool.submit(100, bulky=DATA, expected_runtime=MINUTE)
    assert site.provision()


def test_a_pilot_keeps_to_the_data_that_it_has(pool):
    site = pool.site(NODE, max_allocations=2)
    pool.submit(bulky=["old"])
    pool.submit(bulky=["new"])
    first, second = (stage(pilot, 600, key) for pilot, key in zip(start_all(site), ("old", "new"), strict=True))
    catch_up(pool)
    old, new = pool.submit(9, bulky=["old"]), pool.submit(9, bulky=["new"])
    assert [each.end_all().sync().running for each in (first, second)] == [[(old, 0)], [(new, 0)]]
    urgent = pool.submit(bulky=["old"], priority=1)
    assert second.end_all().sync().running == [(urgent, 0)]


def test_staged_data_bends_fair_share_by_a_quarter(pool):
    site = pool.site(Shape(18, 20 * HOUR), share="trusted", max_allocations=1)
    pool.submit(bulky=DATA, user="bob")
    pilot = stage(start_all(site)[0], 600)
    catch_up(pool)
    alices, bobs = pool.submit(50), pool.submit(50, bulky=DATA, user="bob")
    assert Counter(bundle for bundle, _ in pilot.end_all().sync().running) == {alices: 8, bobs: 10}


def test_the_shape_that_lasts_is_asked_for_unless_the_other_is_cheaper_for_what_it_finishes(pool):
    cheap, dear = Shape(1, 20 * HOUR, queue="spot", price=1.0), Shape(1, 20 * HOUR, queue="steady", price=4.0)
    site = pool.site(cheap, dear, max_allocations=8, max_spend=1e6)
    teach(pool, site, "cluster", [26, 33, 38, 43, 47, 52, 57, 64])
    for minutes, shape in ((5, cheap), (120, dear)):
        bundle = pool.submit(1, bulky=DATA, expected_runtime=minutes * MINUTE)
        assert site.provision() == [shape]
        catch_up(pool)
        assert (site.provision(), site.to_cancel()) == ([], [])
        pool.act(Cause.CANCELLED, bundle)
        site.step()
        site.lose_all_jobs()
