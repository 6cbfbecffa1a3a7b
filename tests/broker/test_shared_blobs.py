"""Blobs that several brokers share. Two keepers on one store stand for two processes, whose jobs are serial too."""

import asyncio
import hashlib
import io
import os
import random
import shutil
from contextlib import closing

import pytest

from support.application import Application, Call
from support.commands import eventually
from support.ec2 import moto  # noqa: F401
from support.pool import Pool
from support.shelves import Bucket, Folder, Relay
from support.stores import HomePool
from towline_broker import accounts
from towline_broker.operations.restore import check_backup
from towline_broker.store import blobs, loose_files, tables
from towline_broker.store.blob_location import open_blobs
from towline_broker.store.blob_tables import loose_blobs
from towline_broker.store.shared_keepers import SharedKeeper
from towline_broker.store.shelf import MARKER, ShelfError
from towline_broker.store.shelves import checked_location, shelf_at
from towline_core.errors import InputError, TowlineError
from towline_wire.units import MB

LARGE = random.Random(0).randbytes(2 * MB + 1000)
HOUR = 3600


@pytest.fixture(scope="module")
def relay(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("S3_UPLOAD_PART_MIN_SIZE", str(MB))  # moto's
        request.getfixturevalue("moto")
        patch.setattr("towline_broker.store.bucket_shelf.PART_BYTES", MB)
        patch.setattr("botocore.endpoint.time", type("Hasty", (), {"sleep": lambda seconds: None}))
        with Relay() as relay:
            yield relay
            relay.shutdown()


@pytest.fixture
def bucket(relay, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
    return Bucket(relay)


@pytest.fixture
def place(request, tmp_path):
    return Folder(tmp_path) if request.param == "folder" else request.getfixturevalue("bucket")


def _in_each_place(*marks):
    bucket = pytest.param("bucket", marks=[pytest.mark.components, *marks])
    return pytest.mark.parametrize("place", ["folder", bucket], indirect=True)


each_place = _in_each_place()
any_place = _in_each_place(pytest.mark.thorough)  # for what the two have in common


@pytest.fixture
def by_hand(monkeypatch):
    """Files are deleted only when the test says so."""
    monkeypatch.setattr(SharedKeeper, "start_collecting", lambda keeper: None)


@pytest.fixture
def team(pool, place, tmp_path, by_hand):
    return Team(pool, place, tmp_path)


class Team:
    def __init__(self, pool, place, folder):
        self.pool, self.place, self.bundle = pool, place, pool.submit()
        self.one = open_blobs(pool.store, place.location, folder / "one")
        self.other = open_blobs(pool.store, None, folder / "other")
        self.shelf = shelf_at(place.location)

    async def sending(self, store, content, body=None, start=0):
        await self.pool.store.run(blobs.use, self.bundle, 0, [digest(content)])
        size = await store.receive(1, digest(content), body or stream(content[start:]), 7, start)
        await self.pool.store.run(store.record, 1, digest(content), size)

    def send(self, *args, **options):
        asyncio.run(self.sending(*args, **options))

    def progress(self, store, content):
        return asyncio.run(store.progress(7, digest(content)))

    def drop(self, store, content):
        self.pool.do(lambda tx: tx.db.execute(tables.blob_uses.delete()))
        self.pool.do(store.drop_unused, 1, [digest(content)])

    def read(self, store, content):
        shelf, name, _ = self.pool.do(store.find, 1, digest(content))
        with shelf.open(name) as file:
            return file.read()

    def left(self, after=0):
        """How many files there are, whole or not, once all that is due has been deleted."""
        self.pool.now += after
        self.other.keeper.collect()
        assert self.pool.rows(loose_blobs.select()) == []
        return len([*self.shelf.blobs(), *self.place.remains()])


def digest(content):
    return hashlib.sha256(content).hexdigest()


async def stream(content, then=None):
    for start in range(0, len(content), 300_000):
        yield content[start : start + 300_000]
        await asyncio.sleep(0)
    if then:
        await then()


async def hang_up():
    raise EOFError


@pytest.mark.parametrize("content", [b"small", LARGE, LARGE[: 2 * MB]], ids=len)
@each_place
def test_a_blob_counts_once_it_is_verified_and_any_broker_has_it(team, content):
    with pytest.raises(InputError, match="damaged"):
        team.send(team.one, content, stream(content[:-1] + b"?"))
    assert (team.left(), team.pool.rows(tables.blobs.select())) == (0, [])
    team.send(team.one, content)
    assert (team.read(team.other, content), team.left()) == (content, 1)


@each_place
def test_an_upload_goes_on_through_another_broker_which_checks_its_start_too(team):
    for sent in (b"?" + LARGE[1:-1], LARGE[:-1]):
        with pytest.raises(EOFError):
            team.send(team.one, LARGE, stream(sent, hang_up))
        start = team.progress(team.other, LARGE)
        assert start >= MB
        if sent[0] != LARGE[0]:
            with pytest.raises(InputError, match="damaged"):
                team.send(team.other, LARGE, start=start)
            with pytest.raises(InputError, match="no longer has the start"):
                team.send(team.other, LARGE, start=start)
    team.send(team.other, LARGE, start=start)
    assert (team.read(team.one, LARGE), team.left()) == (LARGE, 1)


@pytest.mark.parametrize("was_killed", [False, True])
def test_a_sole_broker_resumes_an_upload_in_place(tmp_path, was_killed):
    with pytest.raises(EOFError):
        asyncio.run(blobs.BlobStore(tmp_path).receive(1, digest(LARGE), stream(LARGE[:-1], hang_up)))
    (part,) = (tmp_path / "incoming").iterdir()
    inode = part.rename(part.with_suffix(".0" if was_killed else "")).stat().st_ino
    restarted = blobs.BlobStore(tmp_path)
    start = asyncio.run(restarted.progress(0, digest(LARGE)))
    asyncio.run(restarted.receive(1, digest(LARGE), stream(LARGE[start:]), 0, start))
    (kept,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert (start >= MB, kept.read_bytes() == LARGE, kept.stat().st_ino) == (True, True, inode)


@each_place
def test_a_broker_that_hung_cannot_spoil_the_upload_that_another_has_finished(team):
    async def body():
        async for block in stream(LARGE[:-1]):
            yield block
        start = await team.other.progress(7, digest(LARGE))
        assert start >= MB
        await team.sending(team.other, LARGE, start=start)
        yield bytes(2 * MB)

    with pytest.raises(TowlineError):
        team.send(team.one, LARGE, body())
    assert (team.read(team.one, LARGE), team.left()) == (LARGE, 1)


@any_place
def test_two_brokers_receive_one_blob_at_once(team):
    async def both():
        await asyncio.gather(team.sending(team.one, b"twin"), team.sending(team.other, b"twin"))

    asyncio.run(both())
    assert (team.left(), team.read(team.one, b"twin")) == (1, b"twin")
    assert team.pool.rows(tables.users.select())[0].stored_bytes == 4


@any_place
def test_a_deletion_that_comes_late_misses_a_new_upload_of_the_same_content(team):
    team.send(team.one, b"again")
    team.drop(team.one, b"again")
    (doomed,) = team.pool.do(loose_files.take_due, team.place.location, 10)
    team.send(team.other, b"again")
    team.shelf.delete(doomed.name)
    assert (team.left(), team.read(team.other, b"again")) == (1, b"again")


@any_place
def test_what_a_killed_broker_dropped_or_stored_without_a_record_is_deleted_by_another(team, monkeypatch):
    team.send(team.one, b"dropped")
    team.drop(team.one, b"dropped")
    monkeypatch.setattr(SharedKeeper, "_adopt", lambda *args: hang_up())
    with pytest.raises(EOFError):
        team.send(team.one, b"unrecorded")
    assert len(list(team.shelf.blobs())) == 2
    team.other.keeper.collect()
    assert [entry.size for entry in team.shelf.blobs()] == [len(b"unrecorded")]  # it might still be recorded
    assert team.left(after=HOUR) == 0


@pytest.mark.parametrize("is_forgotten", [False, True])
@any_place
def test_a_file_that_lands_after_its_deletion_neither_counts_nor_stays(team, is_forgotten):
    location = team.place.location
    team.pool.do(blobs.use, team.bundle, 0, [digest(b"late")])
    arrival = team.pool.do(loose_files.begin, 1, digest(b"late"))
    team.pool.now += HOUR
    deleted = team.pool.do(loose_files.take_due, location, 10)
    if is_forgotten:
        team.pool.do(loose_files.forget, location, deleted)
    team.shelf.put(arrival.name, io.BytesIO(b"late"))
    assert not team.pool.do(loose_files.adopt, location, arrival, 4, None)
    team.pool.do(loose_files.forget, location, deleted)
    assert (team.left(), team.pool.rows(tables.blobs.select())) == (0, [])


@any_place
def test_an_upload_that_nothing_wants_any_more_is_not_kept(team):
    async def discard():
        team.drop(team.other, b"unwanted")

    team.send(team.one, b"unwanted", stream(b"unwanted", discard))
    assert (team.left(), team.pool.rows(tables.blobs.select())) == (0, [])


@each_place
def test_an_upload_that_is_never_resumed_is_cleared_away(team, monkeypatch, tmp_path):
    with pytest.raises(EOFError):
        team.send(team.one, LARGE, stream(LARGE[:-1], hang_up))
    assert len(team.place.remains()) == 1
    monkeypatch.setattr("towline_broker.store.incoming.PARTS_KEPT_SECONDS", -HOUR)
    assert team.left(after=HOUR) == 0


@any_place
def test_sending_a_lost_file_again_mends_its_blob(team):
    team.send(team.one, b"lost")
    team.shelf.delete(next(team.shelf.blobs()).name)
    with pytest.raises(FileNotFoundError):
        team.read(team.one, b"lost")
    team.send(team.other, b"lost")
    assert (team.left(), team.read(team.one, b"lost")) == (1, b"lost")


@each_place
def test_an_outage_is_no_verdict_on_any_file(team):
    team.send(team.one, b"kept")
    team.send(team.one, b"dropped")
    team.pool.do(team.one.keeper.drop, 1, digest(b"dropped"))
    with team.place.away():
        for attempt in (lambda: team.read(team.one, b"kept"), team.other.keeper.collect):
            with pytest.raises(ShelfError):
                attempt()
        for _ in range(3):
            with pytest.raises(ShelfError, match=team.place.location) as caught:
                team.send(team.one, b"new")
            assert digest(b"new") not in str(caught.value)
        assert team.place.location in team.one.trouble
    assert len(team.pool.rows(loose_blobs.select())) <= 2
    team.send(team.one, b"new")
    assert (team.one.trouble, team.read(team.one, b"kept"), team.left(after=HOUR)) == (None, b"kept", 2)


@each_place
def test_a_backup_holds_off_deletions_unless_it_was_killed_long_ago(team, monkeypatch):
    team.send(team.one, b"held")
    with team.shelf.held():
        team.drop(team.one, b"held")
        team.one.keeper.collect()
        assert len(list(team.shelf.blobs())) == 1
        monkeypatch.setattr("towline_broker.store.shelf._HOLD_LASTS_SECONDS", -HOUR)
        assert team.left() == 0
    assert [entry.name for entry in team.shelf.entries()] == [MARKER]


@any_place
def test_a_shelf_takes_a_file_of_several_parts(place):
    shelf = shelf_at(place.location)
    shelf.mark_for("store")
    shelf.put("1/ab/file", io.BytesIO(LARGE))
    with shelf.open("1/ab/file", 5) as file:
        assert (file.read(), file.tell(), shelf.size("1/ab/file"), shelf.size("1/ab/fi")) == (
            (LARGE[5:], len(LARGE), len(LARGE), None)
        )


@each_place
def test_downloads_have_ranges_and_tell_a_lost_file_from_an_outage(place, tmp_path, by_hand):
    served = Application(tmp_path)
    try:
        team, content = Team(served, place, tmp_path), b"0123456789"
        team.send(team.one, content)
        served.broker.blobs, token = team.other, served.do(accounts.add_user, "root", admin=True)

        def get(**headers):
            return served.send(Call("GET", f"/v1/bundles/{team.bundle}/blobs/{digest(content)}"), token, **headers)

        ranges = {"3-": b"3456789", "2-4": b"234", "-2": b"89", "8-99": b"89"}
        assert {asked: get(Range=f"bytes={asked}").content for asked in ranges} == ranges
        assert get(Range="bytes=2-4").headers["Content-Range"] == "bytes 2-4/10"
        assert (get().content, get(Range="lines=1").content) == (content, content)
        assert [get(Range=f"bytes={start}-").status_code for start in (9, 10)] == [206, 416]
        with place.away():
            assert get().status_code == 503
        team.shelf.delete(next(team.shelf.blobs()).name)
        assert (get().status_code, get().json()["cause"]) == (404, "a file is missing from the broker's disk")
    finally:
        served.close()


@any_place
def test_a_place_proves_whose_it_is(team, tmp_path):
    (tmp_path / "stranger").mkdir()
    stranger = Pool(tmp_path / "stranger")
    with pytest.raises(TowlineError, match=f"holds the blobs of another store: {team.pool.broker.identity}"):
        open_blobs(stranger.store, team.place.location, tmp_path)
    team.send(team.one, b"theirs")
    team.shelf.delete(MARKER)
    with pytest.raises(TowlineError, match="holds blobs that are not this store's"):
        open_blobs(stranger.store, team.place.location, tmp_path)
    stranger.store.close()
    for flag in (None, team.place.location + "/"):
        with pytest.raises(TowlineError, match=f"its file {MARKER} is not there"):
            open_blobs(team.pool.store, flag, tmp_path)


def test_blobs_move_only_to_where_all_of_them_are(pool, tmp_path, by_hand):
    first, second, content = Folder(tmp_path), Folder(tmp_path), b"from the default folder"
    pool.do(blobs.use, pool.submit(), blobs.INPUT, [digest(content)])
    pool.do(
        pool.broker.blobs.record,
        1,
        digest(content),
        asyncio.run(pool.broker.blobs.receive(1, digest(content), stream(content))),
    )
    with pytest.raises(TowlineError, match=f"lacks 1 of this store's 1 files(?s:.*)all that is in {tmp_path}/blobs"):
        open_blobs(pool.store, first.location, tmp_path)
    assert (os.path.exists(first.location), pool.do(loose_files.recorded_location)) == (False, None)
    shutil.copytree(tmp_path / "blobs", first.location)
    team = Team(pool, first, tmp_path)
    team.send(team.one, b"later")
    shutil.copytree(first.location, second.location)
    moved = Team(pool, second, tmp_path)
    assert [moved.read(moved.other, each) for each in (content, b"later")] == [content, b"later"]
    for forgotten in (lambda: team.send(team.one, b"astray"), lambda: team.read(team.one, content)):
        with pytest.raises(ShelfError, match=f"have moved to {second.location}"):
            forgotten()
    moved.drop(moved.one, content)
    assert moved.left(after=HOUR) == 1


@pytest.mark.parametrize("text", ["", "s3://", "s3:/bucket", "s3://host:9000/bucket", "s3://b//c", "https://host/b"])
def test_a_location_is_a_folder_or_a_bucket(text):
    with pytest.raises(InputError, match="--blobs cannot be"):
        checked_location(text)


@pytest.mark.components
@pytest.mark.thorough
def test_a_bundle_goes_through_a_bucket_and_its_outage(bucket, towline, tmp_path):
    towline.env["AWS_ENDPOINT_URL"] = os.environ["AWS_ENDPOINT_URL"]
    (towline.work / "in").write_bytes(content := LARGE[:300_000])
    script = f"touch {tmp_path}/started; until [ -e {tmp_path}/gate ]; do sleep 0.1; done; cat in in >twice"
    broker = towline.start_broker("--blobs", bucket.location)
    towline.start_pilot("--cpus", 1)
    towline("submit", towline.job(script, "transfer_input_files = in"))
    eventually((tmp_path / "started").exists)
    with bucket.away():
        (tmp_path / "gate").touch()
        eventually(lambda: f"cannot reach {bucket.location}" in broker.log.read_text())
    towline("wait", 1)
    assert (towline.work / "twice").read_bytes() == 2 * content
    shelf = shelf_at(bucket.location)
    assert len(list(shelf.blobs())) == 2
    assert not (towline.home / "broker/blobs").exists()
    towline("purge", 1)
    eventually(lambda: not list(shelf.blobs()))


@pytest.mark.components
def test_check_and_backup_read_a_bucket_and_take_no_outage_for_damage(bucket, tmp_path, by_hand):
    served = HomePool(tmp_path / "home")
    with closing(served.store):
        team = Team(served, bucket, tmp_path)
        team.send(team.one, LARGE)
        assert served.upkeep.back_up(tmp_path / "backup").manifest.blob_bytes == len(LARGE)
        assert check_backup(tmp_path / "backup").problems == served.upkeep.check().problems == []
        with bucket.away(), pytest.raises(ShelfError):
            served.upkeep.check()
        team.shelf.put(next(team.shelf.blobs()).name, io.BytesIO(LARGE[::-1]))
        assert [problem.kind for problem in served.upkeep.check().problems] == ["blob"]
