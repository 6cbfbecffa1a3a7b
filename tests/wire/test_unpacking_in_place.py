"""Archives meet a folder that is not empty, and a disk that is not endless."""

import io
import os
import shutil

import pytest

from support.hostile import archive
from towline_wire.archive import DEEPEST, ArchiveError, Packer, unpack
from towline_wire.room import Room


def test_what_is_in_the_way_is_replaced_and_never_followed(tmp_path):
    outside, target = tmp_path / "outside", tmp_path / "target"
    outside.mkdir()
    target.mkdir()
    (outside / "kept").write_text("kept")
    (target / "door").symlink_to(outside)
    (target / "soft").symlink_to(outside / "kept")
    (target / "hard").hardlink_to(outside / "kept")
    (target / "input").write_text("old")
    os.mkfifo(target / "pipe")
    names = ("door/kept", "soft", "hard", "pipe")
    unpack(
        io.BytesIO(archive(*((name, b"new") for name in names), ("input", b"soft", b"l"))), str(target), keep_links=True
    )
    assert [(target / name).read_text() for name in (*names, "input")] == ["new"] * 5
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("kept", "kept")]


@pytest.mark.parametrize(
    "entry",
    [("d/" * DEEPEST + "f", b""), ("x" * 5000, b""), ("device", b"", b"c"), ("d", b"x", b"d"), ("l", b"\0", b"l")],
    ids=["deep", "long", "device", "folder with content", "NUL in a link"],
)
def test_an_entry_that_no_packer_writes_is_refused(tmp_path, entry):
    with pytest.raises(ArchiveError):
        unpack(io.BytesIO(archive(entry)), str(tmp_path), keep_links=True)
    assert list(tmp_path.iterdir()) == []


def test_a_tree_that_is_too_deep_is_packed_as_far_as_it_can_be_unpacked(tmp_path):
    (tmp_path / "in" / ("d/" * (DEEPEST + 5))).mkdir(parents=True)
    buffer = io.BytesIO()
    packer = Packer(buffer.write)
    packer.add(str(tmp_path / "in"), "")
    packer.close()
    unpack(io.BytesIO(buffer.getvalue()), str(tmp_path / "out"))
    assert packer.skipped == ["d/" * (DEEPEST - 1) + "d"]


def test_room_is_refused_while_some_is_left(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(total=100 << 30, free=300 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    room = Room()
    with pytest.raises(OSError, match="No space"):
        room.take(str(tmp_path / "not/yet"), 100 << 20)
    room.take(str(tmp_path), 10 << 20)
