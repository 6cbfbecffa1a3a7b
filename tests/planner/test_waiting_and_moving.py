"""When and where the planner lets flexible tasks start."""

import pytest

from support.plans import HOUR, MINUTE, NOW, flexible, follow, forecast, plain, site, starting
from towline_broker.planner.outlook import Running

CLEAN_AT_FOUR = {0: 500, 4 * HOUR: 50, 8 * HOUR: 500, 40 * HOUR: 500}


def test_flexible_work_waits_for_a_clean_window_and_plain_work_does_not():
    waits, runs, sites = flexible(3, HOUR, 12 * HOUR), plain(1, HOUR), [site("a", CLEAN_AT_FOUR)]
    follow([waits, runs], sites)
    wait = waits.timing.wait
    assert (waits.timing.kept, starting(waits), runs.timing) == (3, {}, None)
    assert (wait.until, wait.site, wait.cause) == (NOW + 4 * HOUR, "a", "carbon")
    assert (wait.carbon_now, wait.carbon_then) == pytest.approx((500, 50))
    follow([waits], sites, after=4 * HOUR)
    assert waits.may_start_at("a")
    assert waits.timing is None or waits.timing.kept == 0


@pytest.mark.parametrize("within", [3 * MINUTE, 10 * MINUTE, 2 * HOUR])
@pytest.mark.parametrize("window", [10, 30, HOUR])
def test_a_few_tasks_of_unknown_length_all_wait_for_a_window_a_minute_away(within, window):
    waits = flexible(5, None, within)
    plan = follow([waits, plain(2, None)], [site("a", {-5: 500, 60: 50, 60 + window: 500}, {"cpus": 2})])
    assert (waits.timing.kept, waits.timing.wait.until) == (5, NOW + 60)
    assert plan.review_at <= NOW + 60


def test_work_of_unknown_length_waits_for_half_its_time_at_most():
    runs = flexible(3, None, 7 * HOUR)
    follow([runs], [site("a", CLEAN_AT_FOUR)])
    assert runs.timing is None


def test_one_task_of_many_runs_to_find_out_their_length():
    many, sites = flexible(100, None, 24 * HOUR), [site("a", CLEAN_AT_FOUR)]
    follow([many], sites)
    assert (many.timing.kept, starting(many)) == (99, {"a": 1})
    many.ready, many.lent = 99, 1
    follow([many], sites)
    assert (many.timing.kept, starting(many)) == (99, {})


@pytest.mark.parametrize(
    "rows", [None, {-50 * HOUR: 500, -49 * HOUR: 50}, {HOUR: 500, 2 * HOUR: 50}, {0: 300, HOUR: 290, 9 * HOUR: 260}]
)
def test_a_missing_stale_or_nearly_level_forecast_means_run_now(rows):
    assert follow([flexible(3, HOUR, 24 * HOUR)], [site("a", rows)]).timings == {}


def test_nothing_waits_for_a_time_beyond_the_forecast():
    assert follow([flexible(3, HOUR, 90 * HOUR)], [site("a", {0: 500})]).timings == {}


def test_a_site_whose_carbon_is_unknown_is_not_restricted():
    waits = flexible(3, HOUR, 12 * HOUR)
    follow([waits], [site("a", CLEAN_AT_FOUR), site("unknown", None), site("stated", None, carbon=400)])
    assert [waits.may_start_at(name) for name in ("a", "unknown", "stated", "local")] == [False, True, False, True]


def test_work_moves_to_the_cleaner_site_and_waits_for_room_there():
    moves = flexible(10, HOUR, 24 * HOUR)
    follow([moves], [site("coal", {0: 700, 30 * HOUR: 700}), site("hydro", {0: 30, 30 * HOUR: 30})])
    assert (starting(moves), moves.timing.kept, moves.timing.wait.cause) == ({"hydro": 4}, 6, "room")


def test_what_the_clean_site_cannot_finish_in_time_goes_to_the_other():
    spills = flexible(60, HOUR, 14 * HOUR)
    follow([spills], [site("coal", {0: 700, 30 * HOUR: 700}), site("hydro", {0: 30, 30 * HOUR: 30})])
    assert starting(spills) == {"coal": 4, "hydro": 4}


def test_clean_power_is_no_reason_to_start_paying():
    waits = flexible(3, HOUR, 12 * HOUR)
    follow([waits], [site("free", CLEAN_AT_FOUR), site("cloud", {0: 10}, {"price": 1.0})])
    assert waits.timing.starts == {"free": None, "cloud": None}


def test_of_sites_that_are_as_clean_the_cheaper_power_is_taken():
    moves = flexible(2, HOUR, 5 * HOUR)
    cheap, dear = (forecast({0: 100}, price=[price]) for price in (0.1, 0.3))
    follow([moves], [site("coal", {0: 700}), site("dear", dear), site("cheap", cheap)])
    assert starting(moves) == {"cheap": 2}


@pytest.mark.parametrize(("others", "left"), [(0, 5), (3, 2)])
def test_a_sites_own_supply_is_used_up_by_whatever_runs_first(others, left):
    first, second = plain(0, 2 * HOUR), flexible(12, HOUR, 24 * HOUR)
    wind = forecast({0: 400, 30 * HOUR: 400}, renewable=[520, 520])
    follow([first, second], [site("a", wind, {"cpus": 20, "watts": 2000}, [Running(first.group, others, NOW)])])
    assert (starting(second), second.timing.wait.cause) == ({"a": left}, "supply")


def test_only_what_the_window_cannot_hold_runs_on_dirty_power():
    spills = flexible(9, HOUR, 24 * HOUR)
    follow([spills], [site("a", {0: 500, 4 * HOUR: 50, 6 * HOUR: 500, 30 * HOUR: 500})])
    assert starting(spills) == {"a": 1}


def test_the_more_urgent_group_gets_the_room():
    relaxed, urgent = flexible(4, HOUR, 24 * HOUR), flexible(4, HOUR, 8 * HOUR)
    follow([relaxed, urgent], [site("coal", {0: 700, 30 * HOUR: 700}), site("hydro", {0: 30, 30 * HOUR: 30})])
    assert (starting(urgent), starting(relaxed)) == ({"hydro": 4}, {})


def test_plain_work_that_waits_gets_the_room_first():
    waits = flexible(4, HOUR, 24 * HOUR)
    follow([waits, plain(3, HOUR, sites=["hydro"])], [site("hydro", {0: 30, 30 * HOUR: 30}), site("coal", {0: 700})])
    assert starting(waits) == {"hydro": 1}


def test_an_allocation_is_asked_for_ahead_but_its_tasks_keep_to_the_window():
    waits, sites = flexible(3, HOUR, 12 * HOUR), [site("a", CLEAN_AT_FOUR, queue_wait=20 * MINUTE)]
    follow([waits], sites, after=3.5 * HOUR)
    assert starting(waits) == {}
    follow([waits], sites, after=4 * HOUR - 19 * MINUTE)
    assert (starting(waits), waits.start_at("a").not_before) == ({"a": 3}, NOW + 4 * HOUR)


def test_a_supply_that_is_far_off_and_would_only_just_do_is_not_relied_on_for_all():
    def starting_now(supply):
        sun = forecast({0: 300, 2 * HOUR: 500, 20 * HOUR: 500, 22 * HOUR: 500}, renewable=[0, 0, supply, 0])
        waits = flexible(20, HOUR, 30 * HOUR)
        follow([waits], [site("a", sun, {"cpus": 1, "watts": 100}, max_allocations=40)])
        return starting(waits).get("a", 0)

    assert starting_now(4000) == 0 < starting_now(1100) < 20
