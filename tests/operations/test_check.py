import os

import pytest

from towline._embedded.stores import remember_store
from towline_broker.operations.check import check_snapshot
from towline_broker.operations.reading import read_database
from towline_broker.store.folder_shelf import OwnShelf
from towline_broker.store.shelf import MARKER
from towline_core.errors import TowlineError
from towline_core.lifecycle import Cause


def found(pool):
    return [(problem.kind, problem.bundles) for problem in pool.upkeep.check().problems]


def orphans_while_served(pool):
    with read_database(pool.folder / "towline.db") as snapshot:
        return check_snapshot(snapshot, OwnShelf(pool.folder / "blobs"), is_served=True).orphans


@pytest.mark.parametrize(
    "statement, kind",
    [
        ("UPDATE task_group SET ready = ready + 1 WHERE bundle_id = 2", "counts"),
        ("DELETE FROM chunk WHERE bundle_id = 2", "tasks"),
        ("DELETE FROM attempt WHERE idx = 0", "attempts"),
        ("INSERT INTO event (bundle_id, idx, time, cause) VALUES (2, 0, 0, 2)", "results"),
        ("DELETE FROM event WHERE cause = 2", "results"),
        ('UPDATE pilot SET "left" = 1', "loans"),
        ("INSERT INTO blob_use VALUES (2, -1, 'gone')", "inputs"),
        ("""INSERT INTO checkpoint VALUES (2, 1, 1, 1, 0, '[{"digest": "gone"}]')""", "checkpoints"),
    ],
)
def test_each_broken_invariant_is_found_with_its_bundle(served, statement, kind):
    served.act(Cause.HELD, served.submit(2))
    served.submit(5)
    served.pilot().end_all().sync()
    assert found(served) == []
    served.tamper(statement)
    assert found(served) == [(kind, [2])]


def test_repair_counts_again_and_deletes_only_what_nothing_uses(served):
    kept = served.add_input(served.submit(3), b"input")
    orphan = kept.with_name("f" * 64)
    orphan.write_bytes(b"left by a crash")
    assert orphans_while_served(served) == {}  # its row may be about to be committed
    os.utime(orphan, (0, 0))
    assert orphans_while_served(served) == {str(orphan.relative_to(served.folder / "blobs")): 15}
    served.tamper("UPDATE task_group SET queued = 7")
    served.tamper("UPDATE user SET stored_bytes = 99")
    assert found(served) == [("counts", [1]), ("stored", [])]
    assert len(served.while_stopped(served.upkeep.repair)) == 3
    assert (found(served), served.states(1), kept.exists(), orphan.exists()) == ([], {"queued": 3}, True, False)


def test_a_damaged_blob_is_given_up_and_taken_back_when_it_returns(served):
    first, second = served.submit(), served.submit()
    missing, short, changed = (served.add_input(second, content) for content in (b"one", b"two", b"three"))
    served.add_input(first, b"three")
    missing.unlink()
    short.write_bytes(b"t")
    changed.write_bytes(b"THREE")
    flaws = {each.cause.partition(" ")[2]: each.bundles for each in served.upkeep.check().problems}
    assert flaws == {"is missing": [2], "has 1 bytes instead of 3": [2], "has the wrong content": [1, 2]}
    served.while_stopped(served.upkeep.repair)
    assert found(served) == [("inputs", [1, 2])]
    assert sorted(path.read_bytes() for path in (served.folder / "blobs/damaged").iterdir()) == [b"THREE", b"t"]
    changed.write_bytes(b"three")
    served.while_stopped(served.upkeep.repair)
    assert found(served) == [("inputs", [2])]


def test_repair_gives_up_nothing_when_the_blobs_disk_may_not_be_mounted(served):
    for content in (b"one", b"two"):
        served.add_input(served.submit(), content).unlink()
    with pytest.raises(TowlineError, match="holds no blob at all"):
        served.while_stopped(served.upkeep.repair)
    assert sorted(found(served)) == [("blob", [1]), ("blob", [2])]


def test_repair_spares_the_blobs_of_another_store_of_the_same_home(served, tmp_path):
    served.while_stopped(lambda: (tmp_path / "other.db").write_bytes((served.folder / "towline.db").read_bytes()))
    blob = served.add_input(served.submit(), b"of the first store")
    remember_store(served.home, tmp_path / "other.db")
    assert served.while_stopped(served.upkeep.repair) == []
    assert blob.exists()


def test_repair_spares_the_blobs_of_a_store_in_postgresql_that_used_the_same_home(served):
    theirs = served.add_input(served.submit(), b"ours").with_name(f"{'f' * 64}.0123")
    theirs.write_bytes(b"theirs")
    (served.folder / "blobs" / MARKER).write_text("another\n")
    assert (served.while_stopped(served.upkeep.repair), theirs.exists()) == ([], True)


@pytest.mark.parametrize("offset", [0, 3 * 4096])
def test_a_damaged_database_is_reported_and_neither_repaired_nor_backed_up(served, backup, offset):
    served.submit(3)
    earlier = served.upkeep.back_up(backup).manifest
    served.store.close()
    with (served.folder / "towline.db").open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 8192)
    assert [problem.kind for problem in served.upkeep.check().problems] == ["database"]
    assert served.upkeep.repair() == []
    with pytest.raises(TowlineError, match="is damaged"):
        served.upkeep.back_up(backup)
    assert served.upkeep.restore(backup).manifest == earlier
    assert found(served) == []
