"""The model of a GPU's clock, and which clock the planner chooses."""

from itertools import pairwise
from pathlib import Path

import pytest

from support.plans import GPU_NODE, HOUR, NOW, flexible, follow, forecast, plain, site
from towline_broker.scheduling.matching import Place
from towline_core.errors import InputError
from towline_core.gpu_model import GpuModel
from towline_core.site import SiteSpec
from towline_core.site_file import parse_site

LEVEL = {0: 400, 40 * HOUR: 400}
SITE_FILE = 'name = "a"\nkind = "slurm"\n[[shapes]]\ncpus = 8\nwalltime = "2h"\ngpus = 1\ngpu_model = {}\n'


def speed(demand, rows=LEVEL, shape=GPU_NODE, gpu_clocks=True):
    follow([demand], [site("a", rows, shape, gpu_clocks=gpu_clocks, max_allocations=4)])
    return demand.start_at("a").speed if demand.timing else 1.0


@pytest.mark.parametrize("keys", [{}, {"ridge_clock": 1400}, {"min_clock": 1200}, {"fixed_time": 0, "fixed_power": 0}])
def test_draw_and_speed_are_whole_at_full_clock_and_fall_with_it(keys):
    model = GpuModel(1400, **keys)
    assert (model.clocks[0], model.power(1400), model.speed(1400)) == pytest.approx((1400, 1, 1))
    assert min(model.clocks) == keys.get("min_clock", 560)
    for high, low in pairwise(model.clocks):
        assert model.power(high) > model.power(low) > 0
        assert model.speed(high) > model.speed(low) > 0
        assert model.clock_for(model.speed(low)) == low
    assert model.clock_for(1.0) is None


def test_a_gpu_alone_is_thriftiest_at_its_ridge_and_a_hungry_node_wants_it_faster():
    model = GpuModel(1400, ridge_clock=1000)
    assert model.thriftiest_clock(300, 0) == 1000 < model.thriftiest_clock(300, 200) < model.thriftiest_clock(300, 2000)


def test_a_shapes_model_survives_being_stored():
    spec = parse_site(SITE_FILE.format("{ max_clock = 1410, fixed_time = 0.5 }"), Path("a.toml"))
    assert SiteSpec.from_dict(spec.to_dict()).shapes[0].gpu_model == GpuModel(1410, fixed_time=0.5)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('"A100"', "must be a table"),
        ("{ min_clock = 500 }", "has no max_clock"),
        ("{ max_clock = 1.41 }", "whole number of MHz"),
        ("{ max_clok = 1410 }", "max_clock"),
        ("{ max_clock = 1410, min_clock = 1500 }", "min_clock is above max_clock"),
        ("{ max_clock = 1410, fixed_power = 30 }", "share from 0 to 1"),
        ("{ max_clock = 1410, fixed_time = nan }", "share from 0 to 1"),
    ],
)
def test_a_mistake_in_a_model_is_named_with_its_line(text, said):
    with pytest.raises(InputError) as error:
        parse_site(SITE_FILE.format(text), Path("a.toml"))
    assert said in f"{error.value.cause} {error.value.fix}"
    assert error.value.place.line == 7


def test_with_time_to_spare_a_task_runs_near_the_thriftiest_clock():
    model = GpuModel(1400)
    clock = model.clock_for(speed(flexible(2, HOUR, 24 * HOUR, gpus=1, cpus=8)))
    assert clock == pytest.approx(model.thriftiest_clock(300, 100), abs=75)


def test_less_slack_means_a_higher_clock():
    speeds = [speed(flexible(2, HOUR, hours * HOUR, gpus=1, cpus=8)) for hours in (24, 2.4, 1.5)]
    assert speeds[0] < speeds[1] < speeds[2] == 1


def test_a_short_surplus_of_own_supply_is_used_at_full_clock():
    sunny = forecast({0: 400, 3 * HOUR: 400, 40 * HOUR: 400}, renewable=[9000, 0, 0])
    assert speed(flexible(40, HOUR, 30 * HOUR, gpus=1, cpus=8), sunny) == 1
    assert speed(flexible(2, HOUR, 30 * HOUR, gpus=1, cpus=8), sunny) < 1


def test_nothing_is_slowed_without_leave_or_without_gain():
    assert speed(plain(2, HOUR, gpus=1, finish_by=NOW + 24 * HOUR)) == 1
    assert speed(flexible(2, HOUR, 24 * HOUR, gpus=1), gpu_clocks=False) == 1
    assert speed(flexible(2, HOUR, 24 * HOUR, gpus=0.5)) == 1
    assert speed(flexible(2, HOUR, 24 * HOUR)) == 1
    assert speed(flexible(2, None, 24 * HOUR, gpus=1)) == 1
    assert speed(flexible(2, HOUR, 24 * HOUR, gpus=1, cpus=8), shape={**GPU_NODE, "watts": 3000}) == 1


def test_a_pilot_near_its_end_runs_the_task_faster():
    slowed = flexible(1, HOUR, 24 * HOUR, gpus=1, cpus=8)
    planned, (offer,) = speed(slowed), site("a", None, GPU_NODE).offers.values()
    assert Place(offer=offer).speed_for(slowed, NOW) == planned < 1
    assert Place(offer=offer, deadline=NOW + 1.2 * HOUR).speed_for(slowed, NOW) == 1
