"""What the store does about room, short of a real full disk."""

import pytest

from support.commands import eventually
from towline_broker.store import room, tables
from towline_broker.store.room import StoreError


def test_a_write_that_fails_for_room_spends_the_reserve_until_there_is_room_again(served, monkeypatch):
    """As under a quota, which free space does not show."""
    monkeypatch.setattr(room, "_REFILL_SECONDS", 1e9)
    reserve = room.reserve_of(served.store.path)
    served.store.room.keep_reserve()
    served.do(lambda tx: tx.db.exec_driver_sql("PRAGMA max_page_count = 1").all())
    with pytest.raises(StoreError, match="disk is full"):
        served.do(lambda tx: tx.insert(tables.blobs, owner_id=1, digest="", size=0, data=bytes(1 << 20)))
    served.do(lambda tx: tx.db.exec_driver_sql("PRAGMA max_page_count = 100000").all())
    with pytest.raises(StoreError, match="no new work"):
        served.submit()
    assert reserve.stat().st_size == 0
    served.store.room.keep_reserve()
    assert (served.states(served.submit()), reserve.stat().st_size > 0) == ({"queued": 1}, True)


def test_pages_that_a_purge_frees_go_back_to_a_disk_that_is_short(served, monkeypatch):
    served.do(lambda tx: tx.insert(tables.blobs, owner_id=1, digest="", size=0, data=bytes(5 << 20)))
    served.do(lambda tx: tx.db.execute(tables.blobs.delete()))
    assert served.store.path.stat().st_size > 5 << 20
    monkeypatch.setattr(room, "has_room", lambda folder: False)
    eventually(lambda: served.do(lambda tx: served.store.path.stat().st_size < 1 << 20))
