import io
import os
import struct

import pytest

from towline_wire.archive import ArchiveError, Packer, unpack


def packed(folder, **options):
    buffer = io.BytesIO()
    packer = Packer(buffer.write, **options)
    packer.add(str(folder), "")
    packer.close()
    return buffer.getvalue(), packer.skipped


def handmade(*entries):
    body = b"".join(
        struct.pack("!c?HQ", kind, False, len(name), len(data)) + name + data for kind, name, data in entries
    )
    return io.BytesIO(b"TLA1" + body + struct.pack("!c?HQ", b".", False, 0, 0))


def test_a_tree_comes_back_with_its_empty_folders_modes_and_odd_names(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    (source / "empty").mkdir(parents=True)
    odd = os.fsdecode(b"caf\xe9 \n'$(x)")
    (source / odd).write_bytes(b"\0" * 3_000_000)
    (source / "run").write_text("#!/bin/sh")
    (source / "run").chmod(0o755)
    unpack(io.BytesIO(packed(source)[0]), str(target))
    assert (target / "empty").is_dir()
    assert (target / odd).read_bytes() == b"\0" * 3_000_000
    assert (os.access(target / "run", os.X_OK), os.access(target / odd, os.X_OK)) == (True, False)
    assert packed(target) == packed(source)


def test_links_are_followed_and_what_cannot_be_is_named(tmp_path):
    (tmp_path / "file").write_text("x")
    for name, target in (("good", "file"), ("broken", "nowhere"), ("loop", ".")):
        (tmp_path / name).symlink_to(target)
    os.mkfifo(tmp_path / "pipe")
    data, skipped = packed(tmp_path)
    assert skipped == ["broken", "loop", "pipe"]
    unpack(io.BytesIO(data), str(tmp_path / "out"))
    assert not (tmp_path / "out" / "good").is_symlink()


@pytest.mark.parametrize("name", [b"../x", b"/etc/x", b"a/../../x", b"a//b", b"", b"a\0"])
def test_names_that_lead_out_are_refused(tmp_path, name):
    with pytest.raises(ArchiveError, match="unsafe"):
        unpack(handmade((b"f", name, b"x")), str(tmp_path))


def test_nothing_is_written_through_a_link(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    entries = ((b"l", b"door", bytes(outside)), (b"f", b"door/x", b"x"))
    with pytest.raises(ArchiveError, match="holds a link"):
        unpack(handmade(*entries), str(tmp_path / "a"))
    with pytest.raises(FileExistsError):
        unpack(handmade(*entries), str(tmp_path / "b"), keep_links=True)
    assert list(outside.iterdir()) == []


def test_an_archive_that_is_cut_short_is_noticed(tmp_path):
    with pytest.raises(ArchiveError, match="cut short"):
        unpack(io.BytesIO(handmade((b"f", b"x", b"data")).getvalue()[:-1]), str(tmp_path))
