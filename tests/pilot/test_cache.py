"""The node's cache, a slot's copies of it, and the room that large outputs take."""

import hashlib
import io
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.web import web  # noqa: F401
from towline_pilot import collection, payloads
from towline_pilot.holdings import Task
from towline_pilot.spares import Spares
from towline_pilot.staging import Cache
from towline_pilot.surroundings import Surroundings
from towline_pilot.transfers.retries import TransferError
from towline_wire.archive import unpack
from towline_wire.resources import Resources
from towline_wire.units import MB

# ruff: noqa: F811


class Unpacker:
    """A runtime that makes 6 MB of each image."""

    def prepare(self, image, cache, **options):
        (cache / "root").write_bytes(bytes(6 * MB))
        return image


@pytest.fixture
def cache(tmp_path):
    (tmp_path / "cache").mkdir()
    return Cache(f"{tmp_path}/cache", Unpacker(), 20 * MB, Surroundings({}, {}, "node"))


def task(*urls, bundle=1, index=0, owner=1, **command):
    inputs = [{"name": url.partition("?")[0].rpartition("/")[2], "url": url, "kind": "file"} for url in urls]
    return Task((bundle, index, 1), 1, owner, Resources(1), {"inputs": inputs, **command}, 0.0)


def cached(cache, *urls, **options):
    return Path(cache.stage(task(*urls, **options), None).inputs[0][2])


def test_a_url_is_fetched_once_for_each_user_and_checked_once_for_each_bundle(cache, web):
    web.files["/f"], url = b"first", f"{web.url}/f"
    with ThreadPoolExecutor(4) as threads:
        (first,) = set(threads.map(lambda index: cached(cache, url, index=index), range(20)))
    assert cached(cache, url, bundle=2) == first != cached(cache, url, bundle=3, owner=2)
    assert web.statuses == [200, 304, 200]
    web.files["/f"] = b"second"
    assert (cached(cache, url, bundle=4).read_text(), first.read_text()) == ("second", "first")


def test_the_bound_counts_images_and_spares_what_is_in_use(cache, web, tmp_path):
    web.files = dict.fromkeys(("/a", "/b", "/c"), bytes(8 * MB)) | {"/small": b"x"}
    tasks = [task(f"{web.url}/a?secret", f"{web.url}/small"), task(f"{web.url}/b", index=1)]
    tasks += [task(index=2, image="docker://x"), task(f"{web.url}/c", index=3)]
    for each in tasks:
        cache.stage(each, None)
    assert list(cache.bulky()) == [f"{web.url}/c", "docker://x", f"{web.url}/b", f"{web.url}/a"]
    for each in tasks[1:]:
        cache.release(each)
    assert list(cache.bulky()) == [f"{web.url}/c", f"{web.url}/a"]
    assert sum(path.stat().st_size for path in (tmp_path / "cache").rglob("*")) == 16 * MB + 1


def test_a_copy_that_a_task_has_reached_is_given_to_no_other(cache, web, tmp_path):
    web.files["/f"], url = b"right", f"{web.url}/f"
    inputs = cache.stage(task(url), None).inputs
    path = Path(inputs[0][2])
    path.chmod(0o600)
    path.write_bytes(b"wrong")
    (tmp_path / "work").mkdir()
    with pytest.raises(TransferError, match="another task changed"):
        Spares(f"{tmp_path}/work").stage_in(inputs)
    assert cached(cache, url, index=1).read_bytes() == b"right"


@pytest.mark.parametrize("name", ["big", "tree/big"])
@pytest.mark.parametrize("deed", ["read", "write", "chmod", "link"])
def test_a_slot_hands_on_only_an_untouched_copy(cache, tmp_path, name, deed):
    source, work = tmp_path / "source" / name, tmp_path / "work"
    source.parent.mkdir(parents=True)
    source.write_bytes(bytes(2 * MB))
    work.mkdir()
    inputs = cache.stage(task(f"file://{tmp_path}/source/{name.partition('/')[0]}"), None).inputs
    spares, copy = Spares(str(work)), work / name
    before = spares.stage_in(inputs)
    with copy.open("r+b", buffering=0) as first:
        # A change within the clock's tick would leave no trace but that of a write.
        while deed != "read" and copy.stat().st_ctime_ns == before[name.partition("/")[0]][name[4:]][2]:
            (tmp_path / "link").unlink(missing_ok=True)
            {"write": lambda: first.write(b"x"), "chmod": lambda: copy.chmod(0o400)}.get(
                deed, lambda: os.link(copy, tmp_path / "link")
            )()
        spares.take_back(before)
        copy.unlink(missing_ok=True)
        spares.stage_in(inputs)
        assert os.path.samestat(os.fstat(first.fileno()), copy.stat()) == (deed == "read")
    assert copy.read_bytes() == bytes(2 * MB)


def test_a_large_output_moves_into_its_archive_and_only_the_tasks_own_files_are_used_up(tmp_path, monkeypatch):
    monkeypatch.setattr(collection, "MOVED_BYTES", MB)
    monkeypatch.setattr(payloads, "_STEP", MB)
    work, content = tmp_path / "work", os.urandom(3 * MB + 5)
    work.mkdir()
    for path in (work / "big", tmp_path / "outside", tmp_path / "linked"):
        path.write_bytes(content)
    (work / "again").symlink_to("big")
    (work / "out").symlink_to(tmp_path / "outside")
    os.link(tmp_path / "linked", work / "hard")
    (work / "small").write_text("x")
    writer = payloads.PayloadWriter(f"{tmp_path}/spill")
    packer = collection.Collection(str(work), writer, None)
    packer.add(str(work), "")
    assert (tmp_path / "spill").stat().st_blocks * 512 < MB
    packer.close()
    payload, archive = writer.finish(only_tail=False), (tmp_path / "spill").read_bytes()
    assert payload == {"digest": hashlib.sha256(archive).hexdigest(), "size": len(archive)}
    unpack(io.BytesIO(archive), f"{tmp_path}/home")
    assert all((tmp_path / "home" / name).read_bytes() == content for name in ("again", "big", "hard", "out"))
    assert [(work / name).stat().st_size for name in ("big", "hard", "out")] == [0, len(content), len(content)]


def test_a_stream_that_the_disk_cannot_hold_is_cut_with_a_mark(tmp_path):
    writer = payloads.PayloadWriter(f"{tmp_path}/absent/spill")
    writer.write(bytes(100_000) + b"last words")
    kept = payloads.base64.b64decode(writer.finish(only_tail=False)["data"])
    assert writer.error
    assert (kept.startswith(b"[towline: only the end"), kept.endswith(b"last words")) == (True, True)


def test_shared_data_stays_first_among_the_keys_and_keeps_the_time_of_its_fetch(cache, web):
    web.files = dict.fromkeys(("/shared", "/own"), bytes(8 * MB))
    cached(cache, f"{web.url}/shared")
    cached(cache, f"{web.url}/own", index=1)
    before = cache.bulky()
    cached(cache, f"{web.url}/shared", bundle=2)
    assert list(cache.bulky()) == [f"{web.url}/shared", f"{web.url}/own"]
    assert cache.bulky() == before
    assert all(before.values())
