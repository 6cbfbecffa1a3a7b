"""The commands, with real brokers and pilots."""

import pytest

from support.commands import eventually, lines_of
from support.stores import client_of, on_own_disk, submit_gated
from towline import NotFoundError, TowlineError
from towline._embedded.upkeep import Upkeep


def test_a_broker_with_its_store_elsewhere_is_backed_up_and_restored_under_a_live_pilot(towline, backup, monkeypatch):
    work, db = towline.work, ("--db", f"sqlite:///{towline.work}/store.db")
    broker = towline.start_broker(*db)
    port, client = towline.broker["url"].rpartition(":")[2], client_of(towline, monkeypatch)
    towline.start_pilot("--cpus", 2)
    kept = submit_gated(client, work, "kept")
    eventually(lambda: kept.status().states == {"running": 1} and "kept" in lines_of(work / "started"))
    assert (towline.json("backup", backup)["lacking"], (work / "store.db").stat().st_mode & 0o077) == (0, 0)
    lost = submit_gated(client, work, "lost")
    eventually(lambda: lost.status().states == {"running": 1} and "lost" in lines_of(work / "started"))
    with pytest.raises(TowlineError, match="Stop it first"):
        Upkeep(towline.home).restore(backup)
    broker.terminate()
    broker.wait()
    restored = towline.json("restore", backup)
    assert (restored["next_bundle"], len(restored["replaced"])) == (3, 2)
    towline.start_broker(*db, "--port", port)
    new = submit_gated(client, work, "new")
    eventually(lambda: new.status().states == {"running": 1})  # on the CPU of the lost one, which was stopped
    (work / "gate").touch()
    assert (kept.wait().ok, new.wait().ok) == (True, True)
    assert lines_of(work / "started") == ["kept", "lost", "new"]
    assert {path.name: path.read_text() for path in work.glob("*.0")} == {"kept.0": "kept\n", "new.0": "new\n"}
    with pytest.raises(NotFoundError):
        lost.status()


@pytest.mark.components
@pytest.mark.filterwarnings("ignore:nothing can run")
def test_a_store_that_its_broker_keeps_to_itself_is_backed_up_and_checked_while_serving(tmp_path, backup, monkeypatch):
    """ramfs stands in for NFS: the broker does not know it for a local disk."""
    with on_own_disk(tmp_path, "-t", "ramfs") as towline:
        towline.start_broker()
        towline.write("input", "x" * 100_000)
        client_of(towline, monkeypatch).submit(["/bin/true"], inputs=["input"], folder=towline.work)
        assert not (towline.home / "broker/towline.db-shm").exists()
        assert towline.json("backup", backup)["blobs"] == 1
        next(towline.home.glob("broker/blobs/1/*/*")).unlink()
        assert "is missing (bundle 1)" in towline("check", status=1).stdout
        assert list(towline.home.glob("broker/*snapshot*")) == []
