"""The broker's part: it keeps the latest checkpoint, and hands it to the next pilot."""

import asyncio
import base64
import hashlib

import pytest

from towline_broker.lifetimes.estimates import Estimate
from towline_broker.lifetimes.survival import Survival
from towline_broker.store import blobs, tables
from towline_broker.tasks import control, listing
from towline_broker.tasks.history import task_history
from towline_core.lifecycle import Cause
from towline_core.site import Shape


def inline(text):
    return {"data": base64.b64encode(text.encode()).decode(), "size": len(text)}


def uploaded(pool, bundle, text):
    digest, owner = hashlib.sha256(text.encode()).hexdigest(), pool.user("alice").user_id
    pool.do(blobs.use, bundle, 0, [digest])
    pool.do(pool.broker.blobs.record, owner, digest, len(text), text.encode())
    return {"digest": digest, "size": len(text)}


def save(pilot, archive):
    (grant,) = pilot.holdings.running
    pilot.holdings.checkpoints[grant] = archive
    pilot.sync()
    assert pilot.holdings.checkpoints == {}


def resumed_from(pilot):
    (task,) = pilot.holdings.running.values()
    return task.command.get("checkpoint")


def stored(pool):
    return {blob.data for blob in pool.rows(tables.blobs.select())}


def test_the_latest_checkpoint_replaces_the_last_and_goes_when_the_task_is_done(pool):
    bundle = pool.submit(checkpoints=True)
    first = pool.pilot()
    assert resumed_from(first) is None
    save(first, uploaded(pool, bundle, "one"))
    save(first, two := uploaded(pool, bundle, "two"))
    assert stored(pool) == {b"two"}
    pool.restart()
    pool.pass_time(61)
    second = pool.pilot()
    assert resumed_from(second) == [two]
    assert pool.do(task_history, bundle, 0)["checkpoint"]["number"] == 2
    second.end_all().sync()
    assert pool.states(bundle) == {"done": 1}
    assert stored(pool) == set()


def test_a_checkpoint_that_was_not_uploaded_replaces_nothing(pool):
    pool.submit(checkpoints=True)
    pilot = pool.pilot()
    save(pilot, inline("one"))
    save(pilot, {"digest": "0" * 64, "size": 3})
    pilot.leave()
    assert resumed_from(pool.pilot()) == [inline("one")]


def test_a_pilot_that_has_lost_the_task_cannot_set_it_back(pool):
    pool.submit(checkpoints=True)
    lost = pool.pilot()
    pool.pass_time(61)
    current = pool.pilot()
    save(current, inline("new"))
    save(lost, inline("old"))
    current.leave()
    assert resumed_from(pool.pilot()) == [inline("new")]


def test_one_that_was_never_acknowledged_goes_with_the_result(pool):
    bundle = pool.submit(checkpoints=True, max_retries=0)
    pilot = pool.pilot()
    pilot.holdings.checkpoints[next(iter(pilot.holdings.running))] = inline("last")
    pilot.leave()
    assert pool.task(bundle)["reason"].endswith("was evicted; it goes on from its checkpoint")
    assert resumed_from(pool.pilot()) == [inline("last")]


def test_a_task_longer_than_any_wall_time_runs_as_a_chain_while_it_makes_progress(pool):
    bundle = pool.submit(checkpoints=True, expected_runtime=10 * 3600)
    assert len(pool.site(Shape(1, 3600)).provision()) == 1
    for link in range(4):
        pilot = pool.pilot(walltime=3600)
        save(pilot, inline(str(link)))
        pool.now += 3550
        pilot.leave("walltime")
        assert pool.states(bundle) == {"queued": 1}
    barren = pool.pilot(walltime=3600)
    pool.now += 3550
    barren.leave("walltime")
    assert pool.task(bundle)["reason"].startswith("outgrew every shape")


@pytest.mark.parametrize("fresh", [False, True])
def test_a_retry_goes_on_from_the_checkpoint_unless_it_was_discarded(pool, fresh):
    bundle = pool.submit(checkpoints=True)
    pilot = pool.pilot()
    save(pilot, inline("one"))
    pool.act(Cause.CANCELLED, bundle)
    if fresh:
        found = pool.do(listing.find_bundle, pool.user("alice"), bundle)
        assert asyncio.run(control.discard_checkpoints(pool.broker, found, range(1), None)) == 1
    pool.act(Cause.RETRIED, bundle)
    pilot.end_all("stopped", checkpoint=[inline("at the stop")]).sync()
    assert (resumed_from(pilot) or None) == (None if fresh else [inline("at the stop")])


def test_a_first_checkpoint_that_comes_after_a_discard_is_not_kept(pool):
    bundle = pool.submit(checkpoints=True)
    pilot = pool.pilot()
    pool.act(Cause.CANCELLED, bundle)
    found = pool.do(listing.find_bundle, pool.user("alice"), bundle)
    assert asyncio.run(control.discard_checkpoints(pool.broker, found, range(1), None)) == 0
    pool.act(Cause.RETRIED, bundle)
    pilot.end_all("stopped", checkpoint=[inline("at the stop")]).sync()
    assert not resumed_from(pilot)


@pytest.mark.parametrize("other, expected", [("checkpointed", ["a", "b"]), ("evicted", [])])
def test_a_gang_has_a_checkpoint_only_if_every_node_saved(pool, other, expected):
    bundle = pool.submit(checkpoints=True, mpi_ranks=2)
    site = pool.site(Shape(1, 3600, nodes=2))
    site.provision()
    members = [site.start(host=host) for host in "ab"]
    members[0].sync()
    members.sort(key=lambda member: next(iter(member.holdings.running.values())).command["gang"]["place"])
    members[0].end_all("checkpointed", checkpoint=[inline("a")]).sync()
    members[1].end_all(other, checkpoint=[inline("b")]).sync()
    for member in members:
        assert resumed_from(member.sync()) == list(map(inline, expected))
    first = pool.do(task_history, bundle, 0)["attempts"][0]
    assert sorted((place["host"], place["account"], place["job_id"]) for place in first["places"]) == [
        ("a", "nobody", "1"),
        ("b", "nobody", "1"),
    ]


def test_a_checkpoint_renews_the_free_tries_on_bad_nodes(pool):
    bundle, pilot = pool.submit(checkpoints=True), pool.pilot()
    for step in range(5):
        save(pilot, inline(str(step)))
        pool.pass_time(1)
        pilot.end_all("error", error="its slot was killed", blames_node=True).sync()
        assert pool.states(bundle) == {"running": 1}
    for _ in range(3):
        pilot.end_all("error", error="its slot was killed", blames_node=True).sync()
    assert pool.states(bundle) == {"failed": 1}


def test_a_grant_tells_the_pilot_how_soon_its_kind_die(pool):
    pilot = pool.pilot()
    for broker in getattr(pool, "brokers", [pool.broker]):
        broker.pool.by_name[pilot.name].offer.estimate = Estimate(Survival((0.0, 600.0), (0.001, 0.002)))
    pool.submit(checkpoints=True, command={"checkpointing": {"interval": "auto"}})
    (task,) = pilot.sync().holdings.running.values()
    assert task.command["checkpointing"] == {"interval": "auto", "risks": [[0.0, 0.001], [600.0, 0.002]]}
