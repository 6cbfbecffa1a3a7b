import pytest
from pytest import approx

from support.scenarios import GPU_SITE, SITE, bundle, figures
from towline_core.gpu_model import GpuModel

pytestmark = pytest.mark.components

RECORDED = 'recorded = "grid.csv"\n'


def least(folder, text):
    return 1000 * figures(folder, text, ("bound",))["carbon_kg"]


@pytest.mark.parametrize("due, clean_hours", [("24h", 4), ("7h", 2), ("3h", 0)])
def test_the_bound_uses_the_clean_hours_that_deadline_and_capacity_allow(tmp_path, due, clean_hours):
    work = bundle(more=f'finish_by = "{due}"\noptimize = "carbon"')
    assert least(tmp_path, SITE + RECORDED + work) == approx(0.1 * (100 * clean_hours + 500 * (4 - clean_hours)))


def test_one_task_cannot_be_spread_over_two_nodes(tmp_path):
    work = bundle('expected_runtime = "2h"', 'finish_by = "7h"\noptimize = "carbon"')
    assert least(tmp_path, SITE + RECORDED + work) == approx(0.1 * (100 + 500))


def test_with_time_to_spare_it_takes_the_thriftiest_clock(tmp_path):
    work = bundle('gpus = 1, expected_runtime = "1h"', 'finish_by = "24h"\noptimize = "carbon"')
    model = GpuModel(1400)
    clock = model.thriftiest_clock(300, 100)
    assert least(tmp_path, GPU_SITE + RECORDED + work) == approx(
        0.1 * (100 + 300 * model.power(clock)) / model.speed(clock)
    )


@pytest.mark.parametrize("seed", range(3))
def test_no_policy_that_keeps_its_deadlines_emits_less(tmp_path, seed):
    weather = "carbon = { mean = 300, daily = 0.3, drift = 0.2 }\nsolar = 500\nforecast_error = { carbon = 0.1 }\n"
    parts = 'count = [1, 2], gpus = 1, expected_runtime = ["30m", "2h"], runtime_error = 0.2'
    work = bundle(parts, 'share = 1\nfinish_by = "24h"\noptimize = "carbon"')
    text = 'duration = "12h"\nutilisation = 0.4\n' + GPU_SITE + weather + work
    found = figures(tmp_path, text, ("run-now", "efficient", "towline", "bound"), seed)
    bound = found.pop("bound")["carbon_kg"]
    assert [(each["missed_deadlines"], each["carbon_kg"] > bound > 0) for each in found.values()] == [(0, True)] * 3
