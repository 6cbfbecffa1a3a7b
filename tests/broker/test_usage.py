"""Usage within a span of time."""

import asyncio

import pytest

from support.pool import LEASE
from towline_broker.tasks import retention
from towline_broker.usage import sums
from towline_broker.usage.report import report
from towline_broker.usage.totals import user_totals
from towline_core.errors import InputError
from towline_core.site import Shape
from towline_wire.units import GB

HOUR, DAY = 3600, 86400


def used(pool, by="user", user="alice", **span):
    """The rows without their zeros, and without their energy, which is unknown."""
    rows = asyncio.run(report(pool.broker, pool.user(user), by, **span))
    assert all((row.pop("energy"), row.pop("lacks")) == ("unknown", ["watts"]) for row in rows)
    return [{name.removesuffix("_seconds"): value for name, value in row.items() if value} for row in rows]


def run_for(pool, seconds, *pilots):
    pool.now += seconds
    for pilot in pilots:
        pilot.sync()


def test_idle_time_is_the_holders_and_each_sees_only_their_own(pool):
    pool.user("bob", group="physics")
    bundle, pilot = pool.submit(user="bob", cpus="3"), pool.pilot(cpus=4, users=["bob"])
    pool.now += 100
    pilot.end_all(cpu_time=250.0).sync()
    run_for(pool, 10, pilot)
    work, idle = {"attempts": 1, "core": 300, "cpu": 250}, {"idle_core": 140}
    assert used(pool) == [{"user": "alice", **idle}, {"user": "bob", "group": "physics", **work}]
    assert used(pool, "group") == [{"group": "physics", **work}, idle]
    assert used(pool, "site") == [{"site": "local", **work, **idle}]
    assert used(pool, "bundle") == [{"bundle": bundle, "user": "bob", **work}, {"user": "alice", **idle}]
    assert used(pool, "site", user="bob") == [{"site": "local", **work}]


@pytest.mark.parametrize("page", [1, sums.PAGE])
def test_an_attempt_is_split_between_spans_alike_while_it_runs_and_after(pool, monkeypatch, page):
    monkeypatch.setattr(sums, "PAGE", page)
    bundle, pilot, start = pool.submit(), pool.pilot(cpus=2), pool.now
    run_for(pool, 3 * DAY, pilot)
    spans = [(0, 1000), (1000, 1001), (1001, 2.5 * DAY), (2.5 * DAY, 3 * DAY)]
    expected = [[{"user": "alice", "core": b - a, "idle_core": b - a}] for a, b in spans]

    def parts():
        found = [used(pool, since=start + a, until=start + b) for a, b in spans]
        assert sum(rows[0].pop("attempts", 0) for rows in found) == 1
        return found

    assert parts() == expected
    pilot.end_all().leave()
    assert asyncio.run(retention.purge(pool.broker, bundle, force=True)).kept_for is None
    pool.restart()
    pool.now += HOUR
    assert parts() == expected
    assert used(pool, since=-HOUR) == used(pool, until=start - 1) == used(pool, since=pool.now + DAY) == []
    assert used(pool, since=-2 * HOUR) == [{"user": "alice", "core": HOUR, "idle_core": HOUR}]


def test_an_empty_span_is_refused(pool):
    with pytest.raises(InputError, match="later than"):
        used(pool, since=-10, until=-20)


def test_an_evicted_attempt_counts(pool):
    pool.submit()
    pilot = pool.pilot()
    pool.now += 50
    pilot.leave()
    assert used(pool) == [{"user": "alice", "attempts": 1, "core": 50, "evicted_core": 50}]


def test_a_lost_attempt_counts_until_its_pilot_was_heard_and_once_only_if_that_returns(pool):
    bundle, pilot = pool.submit(), pool.pilot()
    for lost in (30, 30 + LEASE + 1 + 30):
        run_for(pool, 30, pilot)
        assert used(pool) == [{"user": "alice", "attempts": 1, "core": lost}]
        pool.restart()
        pool.pass_time(LEASE + 1)
        assert used(pool) == [{"user": "alice", "attempts": 1, "core": lost, "lost_core": lost}]
        assert pool.do(user_totals, pool.user("alice"))[0]["core_seconds"] == lost
        assert pool.task(bundle)["runtime"] is None
    pilot.end_all().sync()
    assert used(pool) == [{"user": "alice", "attempts": 1, "core": 2 * (LEASE + 31)}]
    assert pool.do(user_totals, pool.user("alice"))[0]["core_seconds"] == 2 * (LEASE + 31)


def test_an_allocation_is_idle_before_its_pilot_joins_but_not_while_it_waits_in_the_queue(pool):
    site = pool.site(Shape(4, DAY))
    pool.submit()
    site.provision()
    ((tag, job),) = site.jobs.items()
    for state, seconds in (("pending", 999), ("running", 10), ("running", 5), ("pending", 999), ("running", 20)):
        site.jobs[tag] = type(job)(job.id, state)
        site.poll()
        pool.now += seconds
    pilot = site.start()
    pool.now += 100
    pilot.end_all().leave()
    pool.now += 999
    site.lose_all_jobs()
    assert used(pool, "site") == [{"site": "cluster", "attempts": 1, "core": 100, "idle_core": 4 * 30 + 3 * 100}]


def test_a_gang_counts_once_with_all_its_cores_even_if_it_is_lost(pool):
    site = pool.site(Shape(4, HOUR, 8 * GB, nodes=2))
    pool.submit(mpi_ranks=6, command={"executable": "solve"})
    site.provision()
    pilots = [site.start(host=f"n{n}", addresses=[f"10.0.0.{n}"]) for n in (1, 2)]
    run_for(pool, 0, *pilots)
    run_for(pool, 10, *pilots)
    expected = {"user": "alice", "attempts": 1, "core": 60, "idle_core": 20}
    assert used(pool) == [expected]
    pool.pass_time(LEASE + 1)
    assert used(pool) == [{**expected, "lost_core": 60}]
