"""Energy, CO2 and cost in usage."""

import asyncio
import json

import pytest
from pytest import approx

from support.pool import LEASE
from towline_broker.duplicates.starting import attend_to_duplicates
from towline_broker.energy import idle
from towline_broker.energy.listing import bundle_energy, task_usage
from towline_broker.forecasts import keeping
from towline_broker.monitoring.metrics import scrape
from towline_broker.routes.messages import read_sync
from towline_broker.tasks.history import task_history
from towline_broker.tasks.listing import find_bundle
from towline_broker.usage.report import report
from towline_core.errors import InputError
from towline_core.forecast import Forecast
from towline_core.forecast_reading import Reading
from towline_core.gpu_model import GpuModel
from towline_core.site import Shape
from towline_wire.units import GB

HOUR, DAY = 3600, 86400
# 100 W for a busy CPU, and 25 W for an idle one.
NODE = Shape(4, 5 * DAY, watts=400.0, idle_watts=100.0)


def used(pool, *keys, by="site", user="alice", **span):
    rows = asyncio.run(report(pool.broker, pool.user(user), by, **span))
    return [tuple(row[key] for key in keys) for row in rows]


def run_for(pool, seconds, *pilots, settled=True):
    pool.now += seconds
    for pilot in pilots:
        pilot.sync()
    if settled:
        asyncio.run(idle.settle(pool.broker))


def foretell(pool, site, carbon, **columns):
    """`carbon` gives g/kWh by seconds from now."""
    forecast = Forecast(tuple(pool.now + ahead for ahead in carbon), tuple(carbon.values()), **columns)
    pool.do(keeping.record, pool.broker, site.id, Reading(forecast), None)


def started(pool, shape=NODE, needs=None, pilot=None, **settings):
    site, bundle = pool.site(shape, **settings), pool.submit(**needs or {})
    site.provision()
    return site, bundle, site.start(**pilot or {})


def attempt(pool, bundle):
    return pool.do(task_history, bundle, 0)["attempts"][-1]


@pytest.mark.parametrize("settled", [False, True])
def test_stated_watts_give_the_same_estimate_while_a_task_runs_and_after(pool, settled):
    _, bundle, pilot = started(pool, carbon=200.0, energy_price=0.5)
    start = pool.now
    run_for(pool, 2 * DAY, pilot, settled=settled)
    for _ in ("running", "ended"):
        whole = used(pool, "wh", "idle_wh", "co2_grams", "cost", "energy", "lacks")
        assert whole == [(48 * 175, 48 * 75, 48 * 35, approx(48 * 0.0875), "estimated", [])]
        assert used(pool, "bundle", "wh", by="bundle") == [(bundle, 4800), (None, 3600)]
        assert used(pool, "wh", since=start + 1000, until=start + 1000 + HOUR) == [(175,)]
        pilot.end_all().sync()
        pool.restart()
    own = {"wh": 4800, "co2_grams": 960, "cost": 2.4, "energy": "estimated", "lacks": []}
    assert pool.do(bundle_energy, pool.do(find_bundle, pool.user("alice"), bundle)) == own
    assert own.items() <= pool.do(task_usage, bundle, range(1))[0].items()
    assert own.items() <= attempt(pool, bundle).items()


def test_what_is_unknown_is_never_zero_and_is_named(pool):
    bundle, pilot = pool.submit(), pool.pilot(cpus=2)
    run_for(pool, HOUR, pilot)
    pilot.end_all().leave()
    keys = ("wh", "idle_wh", "co2_grams", "cost", "energy", "lacks")
    assert used(pool, *keys) == [(None, None, None, None, "unknown", ["watts"])]
    assert (attempt(pool, bundle)["wh"], attempt(pool, bundle)["lacks"]) == (None, ["watts"])
    run_for(pool, HOUR, pool.pilot(stated={"watts": 100.0}))
    assert used(pool, *keys) == [(30, 30, None, None, "estimated", ["watts", "carbon", "price"])]


def test_meters_beat_stated_watts_part_by_part(pool):
    shape = Shape(4, DAY, gpus=2, watts=400.0, idle_watts=100.0, gpu_watts=300.0)
    read = {"gpu_watts": 50.0, "gpu_idle_watts": 50.0}
    _, bundle, pilot = started(pool, shape, {"gpus": "1"}, {"gpus": 2, "measured": read})
    pilot.holdings.measured = {"gpu_watts": 250.0, "gpu_idle_watts": 20.0}
    pool.now += HOUR
    pilot.end_all(gpu_joules=250.0 * HOUR).sync()
    assert used(pool, "wh", "energy", by="bundle") == [(100 + 250, "mixed"), (75 + 20, "mixed")]
    assert attempt(pool, bundle)["energy"] == "mixed"


def test_a_lone_pilot_with_meters_needs_no_stated_watts_and_its_users_see_only_their_own(pool):
    pool.user("bob")
    pool.submit(user="bob")
    pilot = pool.pilot(cpus=2, users=["bob"], measured={"watts": 40.0, "idle_watts": 12.0}, stated={"carbon": 500.0})
    run_for(pool, HOUR, pilot)
    assert used(pool, "wh", "energy", user="bob") == [(20, "estimated")]
    pilot.end_all(cpu_joules=10.0 * HOUR).sync()
    assert used(pool, "user", "wh", "co2_grams", "energy", by="user") == [
        ("alice", 6, 3, "measured"),
        ("bob", 10, 5, "measured"),
    ]
    assert used(pool, "wh", user="bob") == [(10,)]


def test_a_gpu_of_unknown_draw_leaves_a_lower_bound(pool):
    _, _, pilot = started(pool, Shape(1, DAY, gpus=1, watts=100.0), {"gpus": "1"}, {"gpus": 1}, carbon=100.0)
    pool.now += HOUR
    pilot.end_all().sync()
    assert used(pool, "wh", "lacks") == [(100, ["watts", "price"])]


def test_grams_follow_the_forecast_of_the_time_and_no_later_one(pool):
    site, bundle, pilot = started(pool, forecast="/grid.csv", carbon=999.0)
    foretell(pool, site, {0: 400.0, HOUR: 100.0})
    run_for(pool, 2 * HOUR, pilot)
    foretell(pool, site, {-DAY: 7.0, 0: 40.0})
    pool.restart()
    run_for(pool, HOUR, pilot, settled=False)
    pilot.end_all().sync()
    assert attempt(pool, bundle)["co2_grams"] == 40 + 10 + 4
    assert used(pool, "co2_grams") == [(approx(1.75 * 54),)]
    assert used(pool, "co2_grams", since=-HOUR / 2) == [(approx(1.75 * 2),)]


@pytest.mark.parametrize(("stated", "grams", "lacks"), [(300.0, 60 + 30, ["price"]), (None, 60, ["carbon", "price"])])
def test_once_a_forecast_is_stale_the_stated_carbon_serves(pool, stated, grams, lacks):
    site, _, pilot = started(pool, needs={"cpus": "4"}, forecast="/grid.csv", carbon=stated)
    foretell(pool, site, {0: 100.0})
    run_for(pool, 7 * HOUR, pilot)
    assert used(pool, "co2_grams", "lacks") == [(4 * grams, lacks)]


@pytest.mark.parametrize(("supply", "grams", "cost"), [(0.0, 400, 0.4), (400.0, 220, 0.25), (9000.0, 40, 0.1)])
def test_all_of_a_sites_nodes_share_its_own_supply_which_is_never_free(pool, supply, grams, cost):
    site = pool.site(NODE, forecast="/grid.csv", renewable_price=0.1)
    foretell(pool, site, {0: 400.0}, price=(0.4,), renewable=(supply,))
    pool.submit(2, cpus="4")
    site.provision()
    pilots = [site.start(number) for number in range(2)]
    run_for(pool, HOUR, *pilots)
    for pilot in pilots:
        pilot.end_all().sync()
    assert used(pool, "wh", "co2_grams", "cost") == [(800, approx(0.8 * grams), approx(0.8 * cost))]
    metrics = asyncio.run(scrape(pool.broker, pool.user("alice")))
    assert 'towline_pool_watts{site="cluster"} 800.0\n' in metrics


def test_a_lost_attempt_counts_once_and_is_no_idle_time_if_its_pilot_returns(pool):
    pool.submit()
    pilot = pool.pilot(stated={"watts": 3600.0})
    run_for(pool, 30, pilot)
    pool.pass_time(LEASE + 10)
    run_for(pool, 0)
    assert used(pool, "wh", "idle_wh") == [(30, 0)]
    pilot.end_all().sync()
    run_for(pool, 0)
    assert used(pool, "wh", "idle_wh") == [(30 + LEASE + 10, 0)]


def test_an_allocation_draws_before_its_pilot_joins(pool):
    site = pool.site(NODE)
    pool.submit()
    site.provision()
    ((tag, job),) = site.jobs.items()
    site.jobs[tag] = type(job)(job.id, "running")
    for _ in range(2):
        site.poll()
        run_for(pool, HOUR)
    assert used(pool, "wh", "idle_wh") == [(100, 100)]


def test_a_task_is_charged_for_its_duplicate_too(pool):
    bundle = pool.submit(2, duplicate_stragglers=True)
    slow, quick = (pool.pilot(host=host, stated={"watts": 3600.0}) for host in ("slow", "quick"))
    pool.now += 10
    quick.end_all().sync()
    run_for(pool, 30, slow, quick)
    pool.do(attend_to_duplicates, pool.broker)
    run_for(pool, 0, quick)
    pool.now += 5
    slow.end_all().sync()
    quick.sync().end_all("stopped").sync()
    assert [task["wh"] for task in pool.do(task_usage, bundle, range(2))] == [45 + 5, 10]
    assert used(pool, "wh", by="bundle")[0] == (60,)


def test_a_lower_clock_lowers_the_estimate_and_the_attempt_records_it(pool):
    model = GpuModel(1410)
    shape = Shape(1, DAY, gpus=1, watts=50.0, gpu_watts=400.0, gpu_model=model)
    _, bundle, pilot = started(pool, shape, {"gpus": "1"}, {"gpus": 1})
    pool.now += HOUR
    pilot.end_all(gpu_clock=1005).sync()
    assert attempt(pool, bundle)["gpu_clock"] == 1005
    assert attempt(pool, bundle)["wh"] == approx(50 + 400 * model.power(1005), rel=1e-5)


@pytest.mark.parametrize(("second", "wh", "basis"), [({"cpu_joules": 7200.0}, 3, "measured"), ({}, 6, "estimated")])
def test_a_gang_is_measured_only_if_all_its_nodes_were(pool, second, wh, basis):
    site = pool.site(Shape(4, HOUR, 8 * GB, nodes=2, watts=400.0))
    bundle = pool.submit(mpi_ranks=6, command={"executable": "solve"})
    site.provision()
    pilots = [site.start(host=f"n{n}", addresses=[f"10.0.0.{n}"]) for n in (1, 2)]
    run_for(pool, 0, *pilots)
    pool.now += 36
    pilots[0].end_all(cpu_joules=3600.0, gpu_clock=705).sync()
    pilots[1].end_all(clock_refusal="no\0right", **second).sync()
    told = [attempt(pool, bundle)[key] for key in ("wh", "energy", "gpu_clock", "clock_refusal")]
    assert told == [wh, basis, 705, r"no\x00right"]


@pytest.mark.parametrize(
    "news",
    [
        {"measured": {"watts": -1}},
        {"ended": [{"grant": [1, 0, 1], "outcome": "exited", "cpu_joules": -5}]},
        {"ended": [{"grant": [1, 0, 1], "outcome": "exited", "gpu_clock": 2**40}]},
    ],
)
def test_a_pilot_cannot_report_nonsense(pool, news):
    request = pool.pilot(joined=False).request()
    assert read_sync(json.dumps(request).encode())
    with pytest.raises(InputError, match="not a pilot's message"):
        read_sync(json.dumps(request | news).encode())
