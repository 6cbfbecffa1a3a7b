import asyncio
import hashlib

import pytest

from towline_broker.store import blobs, tables
from towline_broker.tasks import deliveries, listing, retention
from towline_core.lifecycle import Cause

DAY = 86400


def submit_with_input(pool, content):
    bundle, digest = pool.submit(), hashlib.sha256(content).hexdigest()

    async def body():
        yield content

    pool.do(blobs.use, bundle, blobs.INPUT, [digest])
    pool.do(pool.broker.blobs.record, 1, digest, asyncio.run(pool.broker.blobs.receive(1, digest, body())))
    return bundle


def fetch(pool, bundle):
    events = [entry["id"] for entry in pool.do(deliveries.next_page, pool.broker, bundle, 0, again=False)]
    pool.do(deliveries.acknowledge, bundle, events)


def purge(pool, bundle, **options):
    return asyncio.run(retention.purge(pool.broker, bundle, **options))


@pytest.fixture
def stored(tmp_path):
    return lambda: sorted(path.read_bytes() for path in (tmp_path / "blobs").rglob("*") if path.is_file())


def test_a_file_goes_with_the_last_bundle_that_has_it_and_states_stay(pool, stored):
    first, second = submit_with_input(pool, b"genome"), submit_with_input(pool, b"genome")
    pool.pilot(cpus=2).end_all(stdout={"data": "AA==", "size": 1}).sync()
    kept = purge(pool, first)
    assert (kept.kept_for, stored()) == (None, [b"genome"])
    assert pool.do(listing.task_streams, first, 0)["stdout"] is None
    assert (purge(pool, second).freed, stored(), pool.rows(tables.blobs.select())) == (kept.freed + 6, [], [])
    assert pool.states(second) == {"done": 1}


def test_the_rule_takes_only_what_has_long_ended_and_been_fetched(pool, stored):
    old, unfetched = submit_with_input(pool, b"old"), submit_with_input(pool, b"unfetched")
    pilot = pool.pilot(cpus=2).end_all(files={"data": "AA==", "size": 1}).sync()
    fetch(pool, old)
    pool.act(Cause.HELD, submit_with_input(pool, b"held"))
    submit_with_input(pool, b"recent")
    pilot.sync()
    pool.now += 31 * DAY
    pilot.end_all().sync()
    asyncio.run(retention.collect(pool.broker, 30 * DAY))
    assert stored() == [b"held", b"recent", b"unfetched"]
    assert [purge(pool, unfetched, force=force).kept_for for force in (False, True)] == ["unfetched", None]
    assert stored() == [b"held", b"recent"]


def test_a_purge_that_was_cut_short_is_finished_later(pool, stored):
    bundle = submit_with_input(pool, b"input")
    pool.pilot().end_all().sync()
    pool.do(lambda tx: tx.update(tables.bundles, bundle, purged=tx.now))
    pool.restart()
    asyncio.run(retention.collect(pool.broker, 0))
    assert (stored(), pool.do(retention.unpurged, None, 0)) == ([], [])
