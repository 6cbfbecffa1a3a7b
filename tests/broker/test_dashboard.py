"""What the dashboard's pages are told. `tests/e2e/test_dashboard.py` has the pages themselves."""

import asyncio

import pytest

from support.pool import Pool, simulate
from towline_broker.dashboard import commands, task_rows
from towline_broker.dashboard.allocations import ended_allocations
from towline_broker.dashboard.overview import overview
from towline_broker.dashboard.pace import pace
from towline_broker.dashboard.task_story import task_story
from towline_broker.finish.rate import recent_rate
from towline_broker.tasks.listing import find_bundle
from towline_broker.usage.timeline import timeline
from towline_core.lifecycle import Cause, State
from towline_wire.units import GB, MB

QUARTER_HOUR, HOUR = 900, 3600


def row_of(pool, bundle):
    return pool.do(find_bundle, pool.user("alice"), bundle)


def test_the_pools_figures_are_each_users_own_and_alike_before_and_after_tasks_end(pool):
    def use(user):
        (site,) = asyncio.run(timeline(pool.broker, pool.user(user), QUARTER_HOUR, 4))["sites"]
        return pytest.approx(site["cores"]), site["attempts"]

    def now(user):
        found = pool.do(overview, pool.broker, pool.user(user))
        return found["states"], [(site["busy_cpus"], site["cpus"]) for site in found["sites"]], found["rate"]

    pool.now += 1.5 * QUARTER_HOUR - pool.now % QUARTER_HOUR
    pool.submit(user="bob", cpus=4)
    pool.submit(2, user="carol")
    pool.submit(3, user="carol", cpus=100)
    pilot = pool.pilot(cpus=8, users=["bob", "carol"], trusted=True)
    pool.now += 2 * QUARTER_HOUR
    pilot.sync()
    assert now("alice") == ({"queued": 3, "running": 3}, [(6, 8)], 0)
    assert (now("bob"), now("stranger")) == (({"running": 1}, [(4, 8)], 0), ({}, [], 0))
    for _ in ("running", "ended"):
        assert (use("alice"), use("bob")) == (([0, 3, 6, 6], [0, 3, 0, 0]), ([0, 2, 4, 4], [0, 1, 0, 0]))
        assert asyncio.run(timeline(pool.broker, pool.user("stranger"), QUARTER_HOUR, 4))["sites"] == []
        pilot.end_all().sync()
    assert [now(user)[2] * 300 for user in ("alice", "bob", "stranger")] == pytest.approx([3, 1, 0])
    pool.now += QUARTER_HOUR
    pool.submit(4, user="bob")
    pilot.sync()
    pool.now += 8
    pilot.end_all().sync()
    assert now("bob")[2] == 0.5


def test_the_pace_of_a_steady_bundle(pool):
    bundle = pool.submit(12, memory=GB, command={"max_runtime": 2 * HOUR})
    pilot = pool.pilot(cpus=3)
    assert pool.do(pace, pool.broker, bundle)["rate"] is None
    pool.now += HOUR
    pilot.end_all(peak_memory=300 * MB).sync()
    for _ in simulate(pool, [pilot], 2.5 * HOUR, lambda bundle: HOUR, step=HOUR / 2):
        found = pool.do(pace, pool.broker, bundle)
        assert found["rate"] == pytest.approx(3 / HOUR)
    assert (found["runtimes"], found["memory"]) == ([HOUR] * 9, [300 * MB] * 3)
    assert (found["requested_memory"], found["max_runtime"]) == (GB, 2 * HOUR)
    pool.act(Cause.HELD, bundle)
    assert pool.do(pace, pool.broker, bundle)["rate"] is None


@pytest.mark.parametrize(
    ("endings", "running", "rate"),
    [
        ([(-10 * n, 600) for n in range(400)], 60, 0.1),
        ([(-n / 1000, 0.002) for n in range(500)], 0, 1000),
        ([(-n / 100, HOUR) for n in range(500)], 7200, 2),
        ([(-10 * n, 10) for n in range(5)] + [(-86400, 10)] * 100, 1, 0.1),
        ([(-60 - n, 1) for n in range(100)], 0, None),
    ],
    ids=["steady", "too short to be seen running", "the end of a large wave", "after a day's rest", "stopped"],
)
def test_the_recent_rate(endings, running, rate):
    assert recent_rate(endings, running, 0.0) == (rate and pytest.approx(rate, rel=0.01))


def test_pages_give_every_task_of_a_state_once_however_the_search_is_cut(pool, monkeypatch):
    def all_of(state):
        found, first = [], 0
        while first is not None:
            page = asyncio.run(task_rows.task_page(pool.broker, row_of(pool, bundle), state, first))
            found, first = found + page["tasks"], page["next"]
        return found

    monkeypatch.setattr(task_rows, "_MOST_SCANNED", 30)
    command = {"executable": "sim", "args": [{"$": ["--n=", 0]}, 400 * "x"], "env": {"KEY": "hidden"}}
    bundle = pool.submit(70, rows=[[str(2 * n)] for n in range(70)], command=command)
    pool.pilot(cpus=2).end_all().sync().end_all(exit_code=1).sync()
    pool.act(Cause.HELD, bundle, 69)
    everything = all_of(None)
    assert [task["command"][:2] for task in everything] == [["sim", f"--n={2 * n}"] for n in range(70)]
    assert len(" ".join(everything[0]["command"])) <= 301 and "hidden" not in str(everything)
    for state in State:
        assert all_of(state) == [task for task in everything if task["state"] == state.label]
    assert {task["state"] for task in everything} == {"done", "failed", "running", "queued", "held"}


def test_a_shells_code_gives_way_to_its_arguments():
    each = {"executable": "/bin/bash", "args": ["--norc", "-c", "--", 'gzip "$1"', "bash", "a b.fq"]}
    assert commands.in_brief(each) == ["bash", "-c", "…", "a b.fq"]
    assert commands.in_full(each) == ["/bin/bash", *each["args"]]
    assert commands.in_brief({"executable": "sh", "args": ["-c", "date"]}) == ["sh", "-c", "date"]


def test_no_view_reads_through_a_large_bundle_in_sqlite(tmp_path, monkeypatch, request):
    pool = Pool(tmp_path)
    request.addfinalizer(pool.store.close)
    monkeypatch.setattr(task_rows, "_MOST_SCANNED", 500)
    size, steps = 20_000, []
    bundle = pool.submit(size)
    pool.pilot().end_all(exit_code=1).sync().end_all().sync()
    pool.act(Cause.HELD, bundle, size - 1)
    row, broker = row_of(pool, bundle), pool.broker
    pool.do(lambda tx: tx.db.connection.driver_connection.set_progress_handler(lambda: steps.append(1), 100))
    for state in (None, *State):
        asyncio.run(task_rows.task_page(broker, row, state, 0))
    asyncio.run(timeline(broker, pool.user("alice"), QUARTER_HOUR, 96))
    for job, *more in ((overview, pool.user("alice")), (pace, bundle), (task_story, row, size - 1)):
        pool.do(job, broker, *more)
    assert 0 < 100 * len(steps) < size  # SQLite takes several steps for each row


def test_a_tasks_history_has_what_happened_to_it_alone_in_order(pool):
    bundle, pilot = pool.submit(2), pool.pilot()
    pool.act(Cause.CANCELLED, bundle, 1)
    for step in (
        lambda: pilot.end_all(exit_code=3).sync(),
        *(lambda cause=cause: pool.act(cause, bundle, 0) for cause in (Cause.RETRIED, Cause.HELD, Cause.RELEASED)),
        pilot.sync,
        lambda: pilot.end_all().sync(),
    ):
        pool.now += 1
        step()
    events = pool.do(task_story, pool.broker, row_of(pool, bundle), 0)["events"]
    assert " ".join(event["cause"] for event in events) == "started failed retried held released started succeeded"
    assert [event["reason"] for event in events[1:3]] == ["exit code 3", "retried by alice"]


def test_an_allocations_lifetime_leaves_out_its_wait(pool):
    site = pool.site()
    pool.submit(8)
    site.provision()
    pool.now += 100
    pilot = site.start(0)
    pool.now += 500
    pilot.end_all().sync().leave()
    pool.now += 20
    site.lose_all_jobs()
    ended = pool.do(lambda tx: ended_allocations(tx, pool.user("alice"), pool.broker.sites.all(tx)[site.id]))
    assert {each["job"]: (each["waited"], each["lifetime"]) for each in ended} == {"1": (100, 500), "2": (620, None)}
