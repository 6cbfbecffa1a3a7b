"""The broker follows the plan for work with `optimize = carbon`, and explains it."""

import math

import pytest

from support.pool import Site
from towline_broker.finish.estimate import with_finish
from towline_broker.forecasts import keeping
from towline_broker.pilots.granting import wake_for_work
from towline_broker.tasks import listing
from towline_broker.why.explain import can_progress
from towline_broker.why.planned import deadline_notes
from towline_core.errors import InputError
from towline_core.forecast import Forecast
from towline_core.forecast_reading import Reading
from towline_core.gpu_model import GpuModel
from towline_core.lifecycle import Cause
from towline_core.site import Shape

HOUR = 3600
FLEXIBLE = {"finish_by": 2 * HOUR, "optimize": "carbon"}
GPUS = Shape(4, 12 * HOUR, gpus=1, watts=50.0, gpu_watts=400.0, gpu_model=GpuModel(1410))


@pytest.fixture(autouse=True)
def no_limit_on_planning(monkeypatch):
    """It counts real CPU time, so one garbage collection could stop all plans while the pool's clock stands still."""
    monkeypatch.setattr("towline_broker.timetable.current._BURST_SECONDS", math.inf)


def foretell(pool, site, rows):
    """`rows` gives g/kWh by seconds from now."""
    forecast = Forecast(tuple(pool.now + ahead for ahead in rows), tuple(map(float, rows.values()))) if rows else None
    pool.do(keeping.record, pool.broker, site.id, Reading(forecast), None)
    return site


def site_with(pool, rows, *shapes, **settings) -> Site:
    return foretell(pool, pool.site(*shapes, forecast="/grid.csv", **settings), rows)


def notes(pool, bundle):
    row = pool.do(listing.find_bundle, pool.user("alice"), bundle)
    return " ".join(note.message for note in pool.do(deadline_notes, pool.broker, row))


def status(pool, bundle):
    row = pool.do(listing.find_bundle, pool.user("alice"), bundle)
    return pool.do(with_finish, pool.broker, pool.do(listing.status, pool.broker, row))


def replan(pool):
    """As each broker's chore does."""
    for _ in getattr(pool, "brokers", [pool.broker]):
        pool.do(wake_for_work, pool.broker)


def test_flexible_tasks_wait_through_a_restart_while_plain_ones_run(pool):
    site, window = site_with(pool, {-10: 480, 50: 60}), pool.now + 50
    flexible = pool.submit(3, **FLEXIBLE)
    assert site.provision() == []
    plain = pool.submit(1, finish_by=2 * HOUR)
    assert len(site.provision()) == 1
    pilot = site.start()
    assert pilot.running == [(plain, 0)]
    pool.restart()
    assert pilot.end_all().sync().running == []
    (reason,) = pool.why(flexible)
    assert (reason.kind, reason.count, reason.until, reason.stuck) == ("carbon", 3, window, False)
    assert "480 g/kWh now, and 60 g/kWh then" in reason.details[0]
    assert pool.do(can_progress, pool.broker)
    assert pool.why(flexible, 1)[0].until == window
    pool.pass_time(49)
    replan(pool)
    assert pilot.sync().running == []
    pool.pass_time(1)
    replan(pool)
    assert pilot.sync().running == [(flexible, 0), (flexible, 1), (flexible, 2)]


def test_tasks_that_no_plan_has_seen_do_not_slip_through(pool):
    site = site_with(pool, {0: 480, 600: 60})
    pool.submit(1)
    site.provision()
    pilot = site.start().end_all().sync()
    bundle = pool.submit(2, **FLEXIBLE)
    assert pilot.sync().running == []
    pool.act(Cause.HELD, bundle)
    pool.submit(1, **FLEXIBLE)
    replan(pool)
    pool.act(Cause.RELEASED, bundle)
    assert pilot.sync().running == []


@pytest.mark.parametrize(("others_run_for", "started"), [(3 * HOUR, 2), (60, 0)])
def test_tasks_join_an_allocation_that_would_idle_beside_other_work(pool, others_run_for, started):
    site = site_with(pool, {0: 400, 4 * HOUR: 280, 30 * HOUR: 280}, Shape(4, 12 * HOUR, watts=400.0, idle_watts=200.0))
    pool.submit(2, expected_runtime=others_run_for)
    site.provision()
    pilot = site.start().sync()
    pool.submit(4, expected_runtime=HOUR, finish_by=20 * HOUR, optimize="carbon")
    replan(pool)
    assert len(pilot.sync().running) == 2 + started
    assert site.provision() == []


def test_the_deadline_comes_before_a_window_that_is_too_late(pool):
    site = site_with(pool, {0: 480, 1.5 * HOUR: 60})
    bundle = pool.submit(2, expected_runtime=HOUR, **FLEXIBLE)
    assert len(site.provision()) == 1
    assert len(site.start(0).running) == 2
    assert (status(pool, bundle)["finish_by"], status(pool, bundle)["at_risk"]) == (pool.now + 2 * HOUR, False)


@pytest.mark.parametrize(
    ("rows", "said"),
    [({-50 * HOUR: 480, -49 * HOUR: 60}, "is stale"), ({}, "is missing"), ({HOUR: 60}, "does not begin")],
)
def test_a_forecast_that_says_nothing_of_now_delays_nothing(pool, rows, said):
    site = site_with(pool, rows)
    bundle = pool.submit(1, **FLEXIBLE)
    assert len(site.provision()) == 1
    assert said in notes(pool, bundle)
    assert said in site.show()["forecast"]["trouble"]


def test_a_change_of_forecast_or_an_edit_sets_waiting_work_off(pool):
    site = site_with(pool, {0: 480, 600: 60})
    bundle = pool.submit(1, **FLEXIBLE)
    assert site.provision() == []
    foretell(pool, site, {0: 60, 600: 480})
    pool.pass_time(2)
    assert len(site.provision()) == 1
    foretell(pool, site, {0: 480, 600: 60})
    pool.pass_time(2)
    assert site.to_cancel() == ["1"]
    pool.edit(bundle, optimize=None)
    assert len(site.provision()) == 1


def test_work_moves_to_the_cleaner_site_unless_that_fails(pool):
    dirty, clean = site_with(pool, {0: 480}, name="coal"), site_with(pool, {0: 40}, name="wind")
    bundle = pool.submit(2, expected_runtime=60, **FLEXIBLE)
    assert (len(dirty.provision()), len(clean.provision())) == (0, 1)
    assert "go to site wind for now, and not to coal" in notes(pool, bundle)
    clean.lose_all_jobs("no such module")
    pool.pass_time(11)
    assert len(dirty.provision()) == 1


def test_a_clock_that_is_set_moves_neither_window_nor_deadline(pool):
    site, window = site_with(pool, {-HOUR: 480, 600: 60}), pool.now + 600
    bundle = pool.submit(1, **FLEXIBLE)
    assert site.provision() == []
    pool.now -= 900
    assert (site.provision(), pool.why(bundle)[0].until) == ([], window)
    pool.now += 3 * HOUR
    assert len(site.provision()) == 1
    assert "finish_by has passed" in notes(pool, bundle)


def test_a_deadline_alone_only_warns_and_an_edit_counts_from_now(pool):
    site = site_with(pool, {0: 480, 60: 60})
    bundle = pool.submit(1, finish_by=600, expected_runtime=900)
    assert len(site.provision()) == 1
    assert status(pool, bundle)["at_risk"]
    assert "finish_by is at risk" in notes(pool, bundle)
    pool.pass_time(30)
    pool.edit(bundle, finish_by=HOUR)
    assert (status(pool, bundle)["finish_by"], notes(pool, bundle)) == (pool.now + HOUR, "")
    pool.edit(bundle, finish_by=None)
    with pytest.raises(InputError, match="needs finish_by"):
        pool.edit(bundle, optimize="carbon")


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_grant_names_one_lower_clock_and_its_run_time_is_learned_as_at_the_full_one(pool, nodes):
    shape = Shape(**vars(GPUS) | {"nodes": nodes})
    site = site_with(pool, {0: 300}, shape, gpu_clocks=True)
    ranks = {"mpi_ranks": 2, "mpi_ranks_per_node": 1} if nodes > 1 else {}
    pool.submit(1, gpus=1, expected_runtime=600, **ranks, **FLEXIBLE)
    site.provision()
    pilots = [site.start(gpus=1) for _ in range(nodes)]
    replan(pool)
    (clock,) = {task.gpu_clock for pilot in pilots * 2 for task in pilot.sync().holdings.running.values()}
    assert 0 < clock < 1410
    for pilot in pilots:
        pilot.end_all(runtime=50.0, gpu_clock=clock).sync()
    (learned,) = pool.do(lambda tx: tx.db.exec_driver_sql("SELECT typical_runtime FROM task_group").one())
    assert learned == pytest.approx(50 * GPUS.gpu_model.speed(clock))


def test_a_task_with_a_time_limit_keeps_the_full_clock(pool):
    site = site_with(pool, {0: 300}, GPUS, gpu_clocks=True)
    pool.submit(1, command={"max_runtime": 700}, gpus=1, expected_runtime=600, **FLEXIBLE)
    site.provision()
    pilot = site.start(gpus=1)
    replan(pool)
    assert [task.gpu_clock for task in pilot.sync().holdings.running.values()] == [0]


def test_a_planner_that_fails_delays_nothing(pool, monkeypatch, caplog):
    monkeypatch.setattr("towline_broker.timetable.following.make_plan", lambda *_: 1 / 0)
    site = site_with(pool, {0: 480, 600: 60})
    pool.submit(1, **FLEXIBLE)
    assert len(site.provision()) == 1
    assert "planning failed" in caplog.text


def test_a_deadline_counts_only_on_as_many_allocations_as_the_site_has_run_at_once(pool):
    site = site_with(pool, {0: 480, 5 * HOUR: 60}, Shape(2, 12 * HOUR), max_allocations=10)
    work = {"expected_runtime": HOUR, "finish_by": 10 * HOUR, "optimize": "carbon"}
    first = pool.submit(20, **work)
    assert len(site.provision()) >= 3  # one allocation would need all ten hours
    pilots = [site.start(number) for number in range(3)]
    pool.act(Cause.CANCELLED, first)
    pool.pass_time(5)
    for pilot in pilots:
        pilot.sync().leave()
    site.lose_all_jobs()
    pool.pass_time(20)
    second = pool.submit(12, **work)
    assert site.provision() == []
    assert pool.why(second)[0].kind == "carbon"
