"""Estimates from plain observations."""

import math
from random import Random

import pytest

from towline_broker.lifetimes.estimates import Fetch, Queueing, estimate
from towline_broker.lifetimes.odds import useful_share
from towline_broker.lifetimes.survival import Life, Survival, fit_survival

NOW, MINUTE, HOUR, DAY = 1e9, 60.0, 3600.0, 86400.0


def lives(seconds, died=True, at=NOW, apart=MINUTE):
    return [Life(each, died, at - apart * number) for number, each in enumerate(seconds)]


def test_no_history_gives_no_estimate():
    assert estimate([], [], [], NOW) is None
    assert estimate(lives([HOUR] * 9, at=NOW - 30 * DAY), [], [Fetch("data", 9.0, NOW - 30 * DAY)], NOW) is None


@pytest.mark.parametrize("seed", range(5))
def test_pilots_that_left_by_themselves_do_not_shorten_the_lifetime(seed):
    random = Random(seed)
    drawn = [(random.expovariate(1 / (45 * MINUTE)), random.uniform(0, HOUR)) for _ in range(2000)]
    survival = fit_survival([Life(min(pair), pair[0] < pair[1], NOW - 40 * n) for n, pair in enumerate(drawn)], NOW)
    assert sum(map(min, drawn)) / len(drawn) < 22 * MINUTE
    assert survival.mean_left() == pytest.approx(45 * MINUTE, rel=0.1)
    assert survival.chance(0, HOUR) == pytest.approx(survival.chance(20 * MINUTE, HOUR))


def test_a_site_that_kills_at_one_age_is_safe_until_then():
    survival = fit_survival(lives([HOUR] * 20), NOW)
    assert survival.chance(0, 55 * MINUTE) == 1.0
    assert survival.chance(50 * MINUTE, 20 * MINUTE) < 0.01
    assert survival.mean_left() == pytest.approx(HOUR, rel=0.02)


def test_pilots_that_outlive_a_bad_start_are_trusted():
    survival = fit_survival(lives(range(30, 90, 2)) + lives([9 * HOUR] * 30, died=False), NOW)
    assert survival.chance(0, HOUR) == pytest.approx(0.5, abs=0.05)
    assert survival.chance(5 * MINUTE, HOUR) == 1.0


def test_two_deaths_or_one_outage_condemn_no_site():
    assert not fit_survival(lives([5.0, 9.0]), NOW).is_mortal
    assert not fit_survival(lives([HOUR] * 100, apart=0.2), NOW).is_mortal
    assert fit_survival(lives([10 * MINUTE, 50 * MINUTE, 30 * MINUTE]), NOW).mean_left() > 80 * MINUTE


def test_deaths_that_take_no_time_are_no_error():
    assert fit_survival(lives([0.0] * 50), NOW).chance(0, MINUTE) < 0.01


def test_old_deaths_fade_with_or_without_news():
    bad = lives([10 * MINUTE, 40 * MINUTE, 85 * MINUTE] * 10)
    assert fit_survival(bad, NOW + DAY).is_mortal
    assert not fit_survival(bad, NOW + 8 * DAY).is_mortal
    good = lives([4 * HOUR] * 30, died=False, at=NOW + 4 * DAY)
    assert fit_survival(bad + good, NOW + 4 * DAY).chance(0, HOUR) > 0.8 > fit_survival(bad, NOW).chance(0, HOUR)


def test_waits_that_were_given_up_count_for_as_long_as_they_lasted():
    def wait(started, given_up):
        seen = [Queueing(each, True, NOW) for each in started] + [Queueing(each, False, NOW) for each in given_up]
        found = estimate([], seen, [], NOW)
        return found and found.wait[:2]

    assert wait([10, 20], []) is None
    assert wait([10, 20, 900], []) == (20, False)
    assert wait([10, 20, 900], [1, 2, 3]) == (20, False)
    assert wait([10, 20, 900], [500, 600]) == (900, False)
    assert wait([10], [500, 600, 700, 800]) == (600, True)


def test_staging_goes_by_the_data_that_a_pilot_lacks():
    fetches = [Fetch("data", each, NOW) for each in (1400, 1500, 9000)] + [Fetch("image", 60, NOW)]
    staging = estimate([], [], fetches, NOW).staging
    assert staging.seconds(["data", "image", "never seen"]) == 1560
    assert staging.seconds(["data", "image"], cached={"data"}) == 60


@pytest.mark.parametrize("minutes", [0.5, 10, 120])
def test_the_useful_share_agrees_with_the_closed_form(minutes):
    chance = math.exp(-minutes / 45)
    exact = math.exp(-25 / 45) * minutes * chance / (1 - chance) / 45
    survival = Survival(rates=(1 / (45 * MINUTE),))
    assert useful_share(survival, 0.0, 25 * MINUTE, minutes * MINUTE, math.inf) == pytest.approx(exact, rel=0.01)
