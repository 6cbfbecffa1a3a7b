import errno
import json
import sqlite3
import threading
from contextlib import closing

import pytest

from support.stores import HomePool, contents
from towline_broker.operations import backup as backing_up
from towline_broker.operations.manifest import in_use
from towline_broker.operations.restore import check_backup
from towline_broker.store import tables
from towline_broker.store.files import connect_to_copy
from towline_broker.store.sqlite import open_database
from towline_broker.store.writer import Store
from towline_core.errors import InputError, TowlineError


def test_a_backup_has_every_blob_that_it_cites_though_a_purge_comes_between(served, backup, monkeypatch):
    blob = served.add_input(served.submit(), b"input")

    def purge_first(db, inspect=backing_up.integrity_errors):
        served.purge(1)
        assert not blob.exists()
        return inspect(db)

    monkeypatch.setattr(backing_up, "integrity_errors", purge_first)
    manifest = served.upkeep.back_up(backup).manifest
    assert (manifest.blobs, manifest.lacking, check_backup(backup).problems) == (1, [], [])
    assert contents(served.folder / "blobs") == {}


def test_a_backup_is_private_and_a_repeat_copies_only_new_blobs(served, backup):
    (served.folder / "certificate.pem").write_text("key")
    served.add_input(served.submit(), b"gone")
    kept = served.add_input(served.submit(), b"kept")
    served.upkeep.back_up(backup)
    (copy,) = backup.rglob(kept.name)
    first = copy.stat().st_ino
    served.purge(1)
    new = served.add_input(2, b"new")
    manifest = served.upkeep.back_up(backup).manifest
    assert {path.name for path in backup.glob("blobs/*/*/*")} == {kept.name, new.name}
    assert copy.stat().st_ino == first
    assert sorted(manifest.files) == ["files/certificate.pem", "towline.db"]
    assert [path.name for path in backup.glob("state-*")] == [manifest.state]
    assert {path.stat().st_mode & 0o077 for path in (backup, *backup.rglob("*"))} == {0}


def test_a_backup_that_fails_leaves_the_earlier_one_or_nothing(served, backup, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    served.add_input(served.submit(), b"first")
    served.upkeep.back_up(backup)
    before = contents(backup)
    served.add_input(1, b"second")
    monkeypatch.setattr(backing_up, "write_manifest", fail)
    for destination in (backup, backup.with_name("new")):
        with pytest.raises(TowlineError, match="No space left"):
            served.upkeep.back_up(destination)
    assert (contents(backup), backup.with_name("new").exists()) == (before, False)


def test_a_backup_overwrites_nothing_but_its_own_brokers(served, backup, tmp_path):
    other = HomePool(tmp_path / "other")
    other.upkeep.back_up(backup)
    other.store.close()
    (tmp_path / "notes/blobs").mkdir(parents=True)
    (tmp_path / "notes/manifest.json").write_text("{}")
    refusals = {backup: "another broker", tmp_path / "notes": "not a backup", served.folder / "b": "inside"}
    for destination, cause in refusals.items():
        before = contents(destination)
        with pytest.raises(InputError, match=cause):
            served.upkeep.back_up(destination)
        assert contents(destination) == before
    with in_use(backup, writing=False), pytest.raises(TowlineError, match="another command"):
        other.upkeep.back_up(backup)


def test_a_blob_that_the_broker_has_lost_spoils_nothing_else(served, backup):
    served.add_input(served.submit(), b"lost").write_bytes(b"LOST")
    kept = served.add_input(1, b"kept")
    assert len(served.upkeep.back_up(backup).manifest.lacking) == 1
    assert [(problem.kind, problem.bundles) for problem in check_backup(backup).problems] == [("blob", [1])]
    served.restore(backup)
    assert kept.read_bytes() == b"kept"


def test_a_backup_keeps_the_last_copy_of_a_file_that_the_broker_has_given_up(served, backup):
    blob = served.add_input(served.submit(), b"needed")
    served.upkeep.back_up(backup)
    blob.unlink()
    served.while_stopped(served.upkeep.repair)
    served.upkeep.back_up(backup)
    assert list(contents(backup / "blobs").values()) == [b"needed"]
    assert [problem.kind for problem in check_backup(backup).problems] == ["inputs"]


def spoil_manifest(**changes):
    def spoil(backup):
        path = backup / "manifest.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return spoil


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda backup: next(backup.glob("blobs/*/*/*")).write_bytes(b"INPUT"), "wrong content"),
        (lambda backup: next(backup.glob("state-*/towline.db")).write_bytes(b""), "wrong content"),
        (lambda backup: (backup / "manifest.json").unlink(), "not a backup"),
        (lambda backup: (backup / "manifest.json").write_text("[1"), "is damaged"),
        (spoil_manifest(format=2), "has backup format 2"),
        (spoil_manifest(files={"../../escaped": "0"}), "outside the backup"),
    ],
)
def test_a_bad_backup_is_refused_before_anything_changes(served, backup, spoil, cause):
    served.add_input(served.submit(), b"input")
    served.upkeep.back_up(backup)
    spoil(backup)
    served.store.close()
    before = contents(served.folder)
    with pytest.raises(TowlineError, match=cause):
        served.upkeep.restore(backup)
    assert contents(served.folder) == before


def test_jobs_go_on_while_an_exclusive_store_is_copied_and_the_copy_is_consistent(tmp_path):
    store = Store(open_database(tmp_path / "db", exclusive=True))
    store.submit(lambda tx: tx.insert(tables.blobs, owner_id=1, digest="", size=0, data=bytes(8 << 20))).result()
    gate, during = threading.Event(), []

    def add_pair(tx):
        """Each queues the next after its commit, so there is one for every pause of the copying."""
        tx.db.execute(tables.settings.insert(), [{"name": f"{len(during)}{n}", "value": "x" * 5000} for n in "ab"])
        if not copied.done():
            during.append(True)
            tx.after_commit.append(lambda: store.submit(add_pair))

    store.submit(lambda tx: gate.wait())
    copied = store.copy_to(tmp_path / "copy")
    store.submit(add_pair)
    gate.set()
    copied.result()
    store.close()
    with closing(connect_to_copy(tmp_path / "copy")) as copy, closing(sqlite3.connect(tmp_path / "db")) as db:
        assert copy.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        copied_rows, rows = (each.execute("SELECT * FROM setting ORDER BY rowid").fetchall() for each in (copy, db))
    assert len(copied_rows) >= 16
    assert (copied_rows, len(copied_rows) % 2) == (rows[: len(copied_rows)], 0)
