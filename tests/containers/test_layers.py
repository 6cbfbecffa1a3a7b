import gzip
import os
import subprocess
import tarfile
from tarfile import CHRTYPE, LNKTYPE, SYMTYPE

import pytest

from support.containers import make_layer, tool
from towline_containers import ContainerError
from towline_containers.store import tar_stream
from towline_containers.store.layers import apply_layer
from towline_containers.store.trees import furnish


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def outside(tmp_path):
    """A folder beside the image, which must stay as it is."""
    folder = tmp_path / "outside"
    folder.mkdir()
    (folder / "kept").write_text("kept")
    yield folder
    assert [(path.name, path.read_text(), path.stat().st_nlink) for path in folder.iterdir()] == [("kept", "kept", 1)]


def unpack(root, *layers, environ=os.environ):
    for layer in layers:
        (root.parent / "layer").write_bytes(layer if isinstance(layer, bytes) else make_layer(*layer))
        apply_layer(root.parent / "layer", root, environ, "a layer")
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_whiteouts_hide_only_what_lower_layers_wrote(root):
    lower = [(name, b"old") for name in ("gone", "tree/a", "opaque/a", "opaque/deep/a", "stays", "again")]
    upper = [(".wh.gone", b""), (".wh.tree", b""), ("opaque/deep/b", b"new"), ("opaque/.wh..wh..opq", b"")]
    upper += [("again", b"new"), (".wh.again", b""), (".wh.never", b"")]
    assert unpack(root, lower, upper) == {"stays": b"old", "opaque/deep/b": b"new", "again": b"new"}


def test_entries_replace_others_of_any_kind(root):
    lower = [("a/file", b"1"), ("b", b"1"), ("c", b"1"), ("twin", LNKTYPE, "./c"), ("bin", SYMTYPE, "/usr/bin")]
    upper = [("a", b"2"), ("b", None), ("b/file", b"2"), ("c", b"2"), ("bin/sh", b"2"), ("null", CHRTYPE, "")]
    assert unpack(root, lower, upper) == {"a": b"2", "b/file": b"2", "c": b"2", "twin": b"1", "usr/bin/sh": b"2"}
    assert [(root / name).stat().st_mode & 0o7777 for name in "ab"] == [0o755, 0o755]
    assert not (root / "null").exists()


def test_nothing_is_written_or_removed_outside_the_image(root, outside):
    links = [("absolute", SYMTYPE, str(outside)), ("relative", SYMTYPE, "../outside")]
    links += [("file", SYMTYPE, f"{outside}/kept"), ("etc", SYMTYPE, str(outside)), ("sys", SYMTYPE, f"{outside}/sys")]
    names = ("../outside/a", f"{outside}/b", "absolute/c", "relative/d", "file", "absolute/.wh.kept", ".wh...")
    files = unpack(root, links, [(name, b"x") for name in names], [("relative/.wh..wh..opq", b"")])
    assert set(files) == {"file", f"{outside}/b"[1:], f"{outside}/c"[1:]}
    furnish(root)


@pytest.mark.parametrize(
    "layer",
    [
        [("twin", LNKTYPE, "../outside/kept")],
        [("loop", SYMTYPE, "loop"), ("loop/file", b"")],
        b"not an archive",
        make_layer(("data", os.urandom(20_000)))[:10_000],
    ],
    ids=["link outside", "loop", "text", "truncated"],
)
def test_a_bad_layer_is_wrong_anywhere(root, outside, layer):
    with pytest.raises(ContainerError, match="Cannot unpack a layer") as refusal:
        unpack(root, layer)
    assert not refusal.value.blames_node


@pytest.mark.components
def test_zstd_takes_the_nodes_program(root):
    layer = subprocess.check_output([tool("zstd")], input=gzip.decompress(make_layer(("data", b"x"))))
    assert unpack(root, layer) == {"data": b"x"}
    with pytest.raises(ContainerError, match="This node has no zstd") as refusal:
        unpack(root, layer, environ={"PATH": str(root)})
    assert refusal.value.blames_node


def header(name, kind=tarfile.REGTYPE, size=0, **attributes):
    member = tarfile.TarInfo(name)
    member.type, member.size, member.pax_headers = kind, size, attributes
    return member.tobuf(tarfile.PAX_FORMAT)


HOLES = {"GNU.sparse.map": "0,0", "GNU.sparse.size": str(2**40)}


@pytest.mark.parametrize(
    "layer, words",
    [
        (header("zeros", size=2**40), "out of all proportion"),
        (header("holes", **HOLES), "out of all proportion"),
        (header("name", tarfile.GNUTYPE_LONGNAME, 2**32), "headers of an entry are too long"),
        (header("attributes", tarfile.XHDTYPE) * 1500, "recursion"),
        (header("d/" * 1500 + "f"), "200 deep"),
    ],
    ids=["vast", "sparse", "long name", "endless headers", "deep"],
)
def test_a_bomb_is_refused_before_it_is_written(root, layer, words):
    with pytest.raises(ContainerError, match=words) as refusal:
        unpack(root, gzip.compress(layer + bytes(1024)))
    assert not refusal.value.blames_node and not list(root.iterdir())


def test_a_flood_of_empty_entries_is_a_bomb_too(root, monkeypatch):
    monkeypatch.setattr(tar_stream, "_FREE_BYTES", 0)
    with pytest.raises(ContainerError, match="out of all proportion"):
        unpack(root, [("same", b"")] * 1000)
