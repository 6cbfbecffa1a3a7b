import statistics
from random import Random

import pytest
from pytest import approx

from support.scenarios import GPU_SITE, SITE, bundle, figures, written
from towline_broker.simulator.chance import LogNormal, Weibull
from towline_broker.simulator.intervals import mean_of, ratio_of
from towline_broker.simulator.policies import POLICIES
from towline_broker.simulator.run import Run
from towline_broker.simulator.scenario import DAY, START
from towline_broker.simulator.scenario_file import find_scenario, read_scenario
from towline_broker.simulator.weather import Weather
from towline_broker.simulator.work import draw_work, offered_load
from towline_core.gpu_model import GpuModel

MINUTE = 1 / 60
FLEXIBLE = 'finish_by = "24h"\noptimize = "carbon"'
FLAKY = SITE + 'lifetime = { mean = "45m", deviation = "20m" }\n'


def test_time_energy_and_carbon_are_those_worked_out_by_hand(tmp_path):
    found = figures(tmp_path, SITE + 'staging = "10m"\ncarbon = 400\n' + bundle(more="staged = true"))
    kwh = (4 * 100 + 2 * 11 * MINUTE * 20) / 1000
    assert found == approx(
        {
            "finish_hours": 2 + 15 * MINUTE,
            "held_core_hours": 4 + 2 * 11 * MINUTE,
            "wasted_core_hours": 2 * 11 * MINUTE,
            "energy_kwh": kwh,
            "carbon_kg": 0.4 * kwh,
            "unfinished_tasks": 0,
        }
    )


def test_a_sites_own_supply_is_used_first_and_is_not_free_of_carbon(tmp_path):
    (tmp_path / "sun.csv").write_text("time,carbon,renewable\n2030-01-01T00:00Z,500,150\n")
    found = figures(tmp_path, SITE + 'recorded = "sun.csv"\n' + bundle())
    assert found["carbon_kg"] * 1000 == approx(2 * (0.15 * 40 + 0.05 * 500) + MINUTE * 0.04 * 40)


def test_a_death_loses_the_running_task_and_a_new_pilot_runs_it_again(tmp_path):
    found = figures(tmp_path, SITE + 'lifetime = "90m"\n' + bundle())
    assert (found["finish_hours"], found["wasted_core_hours"]) == approx((2.5 + 10 * MINUTE, 1 + 2 * MINUTE))


def test_work_that_can_never_finish_is_given_up_and_counted(tmp_path):
    assert figures(tmp_path, SITE + 'lifetime = "59m"\n' + bundle())["unfinished_tasks"] == 4


def test_a_task_that_spans_nodes_holds_all_of_them(tmp_path):
    site = SITE.replace("cpus = 1,", "cpus = 1, nodes = 2,").replace("max_allocations = 2", "max_allocations = 1")
    found = figures(tmp_path, site + bundle('count = 3, mpi_ranks = 2, expected_runtime = "1h"'))
    assert (found["finish_hours"], found["wasted_core_hours"]) == approx((3 + 5 * MINUTE, 2 * MINUTE))


def test_the_provisioner_keeps_to_a_spending_cap(tmp_path):
    paid = SITE.replace("cpus = 1,", "cpus = 1, price = 1.0,").replace("idle_timeout", "max_spend = 60\nidle_timeout")
    assert figures(tmp_path, paid + bundle())["finish_hours"] == approx(4 + 5 * MINUTE)


def test_the_efficient_clock_takes_longer_and_less_energy(tmp_path):
    found = figures(tmp_path, GPU_SITE + bundle('gpus = 1, expected_runtime = "1h"'), ("run-now", "efficient"))
    model = GpuModel(1400)
    clock = model.thriftiest_clock(300, 100)
    assert found["efficient"]["finish_hours"] == approx(1 / model.speed(clock) + 5 * MINUTE)
    saved = 400 - (100 + 300 * model.power(clock)) / model.speed(clock)
    assert 1000 * (found["run-now"]["energy_kwh"] - found["efficient"]["energy_kwh"]) == approx(saved)


def test_the_planner_has_flexible_work_wait_for_clean_power_and_plain_work_not(tmp_path):
    work = bundle('count = 2, expected_runtime = "1h"', FLEXIBLE) + bundle('expected_runtime = "1h"', 'at = "2h"')
    found = figures(tmp_path, SITE + 'recorded = "grid.csv"\n' + work, ("run-now", "towline"))
    assert found["towline"]["flexible_turnaround_hours"] > 6.5
    assert found["towline"]["carbon_kg"] == approx(0.05 + 0.02, abs=0.005)
    assert (found["towline"]["missed_deadlines"], found["towline"]["plain_delay_minutes"]) == (0, 0)


def test_a_deadline_that_run_now_misses_too_is_told_apart(tmp_path):
    work = "".join(bundle('gpus = 1, expected_runtime = "1h"', f'finish_by = "{due}"') for due in ("30m", "66m"))
    found = figures(tmp_path, GPU_SITE + work, ("efficient",))
    assert (found["missed_deadlines"], found["newly_missed_deadlines"]) == (2, 1)


def test_learned_lifetimes_keep_long_tasks_off_a_flaky_site(tmp_path):
    steady = SITE.replace('"a"', '"b"').replace("max_allocations = 2", "max_allocations = 1")
    found = figures(tmp_path, FLAKY + steady + bundle('count = 8, expected_runtime = "3h"'), ("blind", "towline"))
    assert found["towline"]["wasted_core_hours"] < found["blind"]["wasted_core_hours"] / 2


def test_learned_lifetimes_bring_checkpoints_forward(tmp_path):
    work = bundle('expected_runtime = "8h"', 'checkpoint_cost = "20s"')
    found = figures(tmp_path, FLAKY + work, ("blind", "towline"))
    assert found["towline"]["finish_hours"] < 0.7 * found["blind"]["finish_hours"]
    assert found["towline"]["held_core_hours"] - found["towline"]["wasted_core_hours"] == approx(8)


def play(scenario, policy, seed):
    weather = {site.spec.name: Weather(site, seed, scenario.start) for site in scenario.sites}
    return Run(scenario, draw_work(scenario, None, seed), weather, POLICIES[policy], seed).play()


def test_a_straggler_is_duplicated_and_one_result_counts(tmp_path):
    work = bundle('count = 6, expected_runtime = "10m", runtime_error = 1', "duplicate_stragglers = true")
    scenario = read_scenario(
        written(tmp_path, SITE.replace('"1m"', '"2h"').replace("allocations = 2", "allocations = 6") + work)
    )
    histories = [play(scenario, "towline", seed) for seed in range(8)]
    assert any(attempt.is_duplicate for history in histories for attempt in history.attempts)
    assert [sum(attempt.kept > 0 for attempt in history.attempts) for history in histories] == [6] * 8


def test_a_seed_gives_every_policy_the_same_deaths_and_another_seed_others(tmp_path):
    scenario = read_scenario(written(tmp_path, FLAKY + bundle('count = 12, expected_runtime = "30m"')))

    def lives(policy, seed):
        return [each.ended - each.started for each in play(scenario, policy, seed).allocations if each.died][:3]

    assert lives("blind", 1) == lives("blind", 1) == approx(lives("towline", 1))
    assert lives("blind", 1) != lives("blind", 2)


def test_the_work_comes_to_the_utilisation_that_was_asked_for():
    scenario = find_scenario("renewables")
    loads = [offered_load(scenario, draw_work(scenario, 0.6, seed)) for seed in range(5)]
    assert statistics.fmean(loads) == approx(0.6, abs=0.03)


def test_forecasts_miss_by_the_stated_error_a_day_ahead_and_by_less_for_now():
    site, misses = find_scenario("renewables").sites[0], {0.0: [], DAY: []}
    for seed in range(150):
        weather = Weather(site, seed, START)
        forecast, truth = weather.forecast(START), weather.truth(START + DAY)
        for ahead, found in misses.items():
            found.append(forecast.at(START + ahead).carbon / truth.at(START + ahead).carbon - 1)
    assert [statistics.stdev(found) for found in misses.values()] == approx([0.025, 0.1], rel=0.2)
    assert statistics.fmean(misses[DAY]) == approx(0, abs=0.02)


@pytest.mark.parametrize("spread", [Weibull(45, 16), Weibull(45, 45), LogNormal(25, 3)])
def test_a_spread_has_its_mean_and_deviation(spread):
    random = Random(0)
    values = [spread.draw(random) for _ in range(5000)]
    assert (statistics.fmean(values), statistics.stdev(values)) == approx((spread.mean, spread.deviation), rel=0.05)


@pytest.mark.parametrize("count, student", [(2, 12.706), (5, 2.776), (20, 2.093)])
def test_intervals_are_students(count, student):
    values = list(range(count))
    assert mean_of(values).margin == approx(student * statistics.stdev(values) / count**0.5, rel=1e-3)


def test_a_ratio_is_paired_by_seed():
    assert ratio_of([1, 10, 100], [2, 20, 200]) == approx((0.5, 0.0))
    assert ratio_of([1], [0]) is None
