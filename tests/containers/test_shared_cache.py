"""Pilots that share a site's cache of images."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.containers import LOGIN, ORDINARY_UID, make_layer
from towline_containers import Credentials, ImageRefusedError, pin
from towline_containers.source import Source
from towline_containers.store import locks

CONTENT = os.urandom(500_000)
LAYER = make_layer(("data", CONTENT))
PULL = """
import pathlib, sys
from towline_containers.source import Source
sys.stdin.read()
Source(sys.argv[1], pathlib.Path(sys.argv[2]), {}, pathlib.Path(sys.argv[3])).tree()
"""
HOLD = """
import pathlib, sys
from towline_containers.store.locks import turn
with turn(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


class Site:
    def __init__(self, harbour, folders):
        self.harbour, self.folders, self.cache = harbour, folders, folders.mktemp("shared")
        harbour.put_image(LAYER)
        self.url, self.digest = pin(harbour.url(), {}), harbour.put(LAYER)["digest"]

    def pull(self, credentials=None, url=None):
        root, _ = Source(url or self.url, self.folders.mktemp("node"), {}, self.cache, credentials).tree()
        return (root / "data").read_bytes()

    @property
    def downloads(self):
        return len(self.harbour.requests_for(self.digest))

    @property
    def copy(self):
        [path] = self.cache.rglob(self.digest.replace(":", "-"))
        return path


@pytest.fixture
def site(harbour, tmp_path_factory):
    return Site(harbour, tmp_path_factory)


def test_pilots_that_start_together_leave_one_verified_copy(site):
    nodes = [site.folders.mktemp("node") for _ in range(4)]
    commands = [[sys.executable, "-c", PULL, site.url, node, site.cache] for node in nodes]
    pilots = [subprocess.Popen(command, stdin=subprocess.PIPE) for command in commands]
    for pilot in pilots:
        pilot.stdin.close()
    assert [pilot.wait() for pilot in pilots] == [0] * 4
    assert {(node / "unpacked/data").read_bytes() for node in nodes} == {CONTENT}
    assert (site.downloads, site.copy.read_bytes()) == (1, LAYER)
    assert not list(site.cache.rglob("*.partial"))


def test_a_pinned_image_needs_no_registry_once_it_is_there(site):
    site.pull()
    site.harbour.requests.clear()
    assert (site.pull(), site.harbour.requests) == (CONTENT, [])


def test_a_damaged_copy_is_replaced(site):
    site.pull()
    site.copy.chmod(0o600)
    site.copy.write_bytes(make_layer(("data", b"changed")))
    assert (site.pull(), site.copy.read_bytes(), site.downloads) == (CONTENT, LAYER, 2)


@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_the_locks_holder_stalls_nobody_for_good(site, monkeypatch, fate):
    site.pull()
    lock = site.copy.with_suffix(".lock")
    site.copy.unlink()
    monkeypatch.setattr(locks, "SILENCE_SECONDS", 0.2 if fate == "frozen" else 3600)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ThreadPoolExecutor() as pool, subprocess.Popen([sys.executable, "-c", HOLD, lock], **pipes) as holder:
        holder.stdout.readline()
        pulled = pool.submit(site.pull)
        if fate == "killed":
            holder.kill()
        assert pulled.result() == CONTENT


def test_knowing_a_digest_grants_nothing(site):
    site.harbour.auth = "token"
    assert site.pull(Credentials(*LOGIN)) == CONTENT
    for credentials in (None, Credentials("alice", "a guess")):
        with pytest.raises(ImageRefusedError):
            site.pull(credentials)
    # Nor does citing it from another repository.
    site.harbour.auth = None
    del site.harbour.content[site.digest]
    with pytest.raises(ImageRefusedError):
        site.pull(Credentials(*LOGIN), site.url.replace("team/", "other/"))


@pytest.mark.parametrize("flaw", ["open to others", "a link", *(["another's"] if os.geteuid() == 0 else [])])
def test_a_folder_that_is_not_ours_alone_is_left_alone(site, tmp_path, capsys, flaw):
    own = site.cache / f"user-{os.geteuid()}"
    own.symlink_to(tmp_path) if flaw == "a link" else own.mkdir(0o755 if flaw == "open to others" else 0o700)
    if flaw == "another's":
        os.chown(own, ORDINARY_UID, -1)
    assert site.pull() == CONTENT
    assert not list(own.iterdir())
    assert "not using the shared image cache" in capsys.readouterr().err
