"""Brokers on one PostgreSQL store. The tests of `pool` also run on two brokers in turns; these are the rest."""

import asyncio
import json
from contextlib import closing
from dataclasses import asdict
from types import SimpleNamespace

import pytest

from support.pair import Pair
from support.pool import LEASE
from towline_broker import chores
from towline_broker.reach import Reach
from towline_broker.store.team_tables import notices
from towline_broker.team import claims, sessions
from towline_broker.team.members import Member, Members
from towline_broker.team.redis_url import check_redis
from towline_broker.team.sites import Fence
from towline_core.errors import InputError
from towline_core.site import Shape, SiteSpec
from towline_sites.ways import Address

SPEC = SiteSpec("cluster", "slurm", (Shape(4, 3600),))


@pytest.fixture
def pair(tmp_path, postgres_url):
    with closing(Pair(tmp_path, postgres_url)) as pair:
        yield pair
        pair.check()


def view(broker):
    broker.store.submit(lambda tx: None).result()
    pool = broker.pool
    return json.dumps([pool.clock, +pool.user_cores, {each: sessions.pack(pool, each) for each in pool.sessions}])


@pytest.mark.components
def test_a_broker_that_starts_later_sees_the_pool_as_the_others_do(pair):
    pair.submit(5)
    pair.pilot(cpus=2)
    pair.pass_time(7)
    pair.pilot(cpus=1).leave()
    pair.pilot(cpus=1, walltime=600)
    pair.brokers.append(pair.open_another())
    assert len({view(broker) for broker in pair.brokers}) == 1
    assert pair.broker.pool.user_cores.total() == 3


@pytest.mark.components
@pytest.mark.parametrize("damage", ["trimmed", "senseless"])
def test_a_broker_that_cannot_follow_the_notices_goes_by_the_store(pair, damage):
    bundle, leaving = pair.submit(3), pair.pilot()
    away = pair.open_another()
    pair.broker, pair.store = pair.brokers[-1], pair.brokers[-1].store
    leaving.leave()
    staying = pair.pilot(cpus=2)
    latest = max(row.number for row in pair.rows(notices.select()))
    senseless = json.dumps({"clock": [0, 0], "pilots": [], "items": [["signal", "work_appeared"], ["link", []]]})
    change = notices.delete() if damage == "trimmed" else notices.update().values(body=senseless)
    pair.do(lambda tx: tx.db.execute(change.where(notices.c.number < latest)))
    pair.brokers.append(away)
    view(away)
    assert list(away.pool.by_name) == [staying.name]
    assert away.pool.user_cores.total() == 2
    pair.broker, pair.store = away, away.store
    staying.end_all().sync().end_all().sync()
    assert pair.states(bundle) == {"done": 3}


@pytest.mark.components
def test_two_brokers_age_a_lease_no_faster_than_one(pair):
    bundle = pair.submit()
    pair.pilot()

    def serve(seconds):
        for _ in range(seconds // 10):
            for _ in pair.brokers:
                pair.now += 5
                pair.do(chores.tick, pair.broker, 10)

    serve(LEASE - 10)
    assert pair.states(bundle) == {"running": 1}
    serve(20)
    assert pair.states(bundle) == {"queued": 1}


@pytest.mark.components
def test_a_driver_whose_claim_was_taken_over_does_nothing_more_and_its_notes_carry_over(pair, tmp_path):
    assert pair.do(claims.take, "site 1", "first") == {}
    fence, done = Fence(pair.store, "site 1", "first", tmp_path, {}), []
    (tmp_path / "relays.json").write_text("[1]")
    asyncio.run(fence.run(done.append))
    assert pair.do(claims.take, "site 1", "second") is None
    pair.now += 60
    assert pair.do(claims.take, "site 1", "second") == {"relays.json": "[1]"}
    assert [claim.holder for claim in pair.do(claims.renew, "first")] == ["second"]
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(fence.run(done.append))
    assert len(done) == 1


def claim_of(host, until, pin="ours", on_loopback=False):
    reach = Reach("https://127.0.0.1:1", f"https://{host}:1", pin, 1, False, on_loopback, not on_loopback)
    member = Member(host, reach, Address(reach.local_url, pin), 60.0, 1.0)
    return SimpleNamespace(name=member.name, until=until, details=asdict(member))


def test_pilots_are_sent_to_every_broker_that_they_can_reach_and_trust():
    members = Members()
    others = [claim_of("c", 110, pin="another"), claim_of("d", 110, on_loopback=True)]
    members.update([claim_of("a-silent", 90), claim_of("b", 110), *others], now=100)
    expected = Address("https://b:1,https://a-silent:1", "ours")
    assert asyncio.run(members.for_site(SPEC, "10.0.0.1")) == asyncio.run(members.for_relays()) == expected
    members.update(others[1:], now=100)
    with pytest.raises(InputError, match="loopback only"):
        asyncio.run(members.for_site(SPEC, None))


@pytest.mark.parametrize("url", ["localhost", "http://a", "redis://", "redis://:secret@a:port", "redis://a/queue"])
def test_a_wrong_redis_url_is_refused_without_being_shown(url):
    with pytest.raises(InputError) as raised:
        check_redis(url)
    assert "redis://[:PASSWORD@]HOST" in str(raised.value) and "secret" not in str(raised.value)
