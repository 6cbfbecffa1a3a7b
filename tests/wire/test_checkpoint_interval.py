import math

import pytest

from towline_wire.checkpoint_interval import USUAL_SECONDS, best_interval, next_interval


@pytest.mark.parametrize(("cost", "life"), [(1, 2700), (60, 2700), (600, 86400), (3000, 2700)])
def test_no_other_interval_loses_less_time(cost, life):
    def time_for_a_second_of_work(interval):
        return life * math.expm1((interval + cost) / life) / interval

    best = best_interval(cost, 1 / life)
    young = math.sqrt(2 * cost * life)
    assert min(best, 0.99 * best, 1.01 * best, young, key=time_for_a_second_of_work) == best


def test_without_deaths_it_is_an_hour():
    assert next_interval(10, [], 0) == next_interval(10, [(0, 0)], 0) == USUAL_SECONDS


def test_it_follows_the_rate_at_the_pilots_age():
    risks = [(0, 1 / 600), (1000, 1 / 60_000)]
    assert [next_interval(10, risks, age) for age in (0, 2000)] == [best_interval(10, rate) for _, rate in risks]


def test_it_saves_just_before_the_age_at_which_pilots_die():
    assert next_interval(30, [(0, 0), (2700, 1 / 20)], 600) == 2700 - 600 - 30
