"""Data through a real broker and pilot: URLs, plugins, shared disks, setups, and transfers that break off."""

import contextlib
import io
import json
import os
import socket
from pathlib import Path

import pytest

import towline
from support.commands import Towline, lines_of
from support.pilots import Cable
from support.web import web, write_plugin  # noqa: F401

# ruff: noqa: F811


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The folder of a site's disks and programs."""
    folder = tmp_path_factory.mktemp("site")
    write_plugin(folder / "plugins" / "pelican", "osdf", folder / "osdf")
    return folder


@pytest.fixture(scope="module")
def local_pool(site):
    settings = {"TOWLINE_PLUGINS": f"{site}/plugins", "TOWLINE_SHARED_PATHS": f"{site}/shared:/nonexistent"}
    settings |= {"TOWLINE_SETUP_VARIABLES": "OF_SITE", "OF_SITE": "site", "HOME": str(site)}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        pool = towline.local(cpus=2)
    with pool:
        yield pool


@pytest.fixture
def pool(local_pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return local_pool


@pytest.fixture
def shared(pool, site, tmp_path, monkeypatch):
    """The working folder, on a disk that the only site shares."""
    folder = site / "shared" / tmp_path.name
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(pool, "_site_paths", lambda: {"local": [f"{site}/shared"]})
    return folder


def sh(script):
    return ["sh", "-c", script]


def printed(bundle, task=0):
    bundle.wait()
    bundle.copy_stream(task, "stdout", buffer := io.BytesIO())
    return buffer.getvalue().decode()


def submit_text(pool, text):
    Path("job.sub").write_text(text)
    return pool.submit_file("job.sub")


def stored(pool):
    """The files in the broker's store."""
    return {path for path in pool._home.rglob("*") if path.is_file() and "blobs" in path.parts}


def test_tasks_that_spoil_a_shared_url_input_still_cause_one_download(pool, web):
    web.files["/big"] = bytes(2_000_000)
    script = "cksum <big; [ $(($TOWLINE_TASK % 3)) = 0 ] || echo spoilt >>big"
    bundle = pool.submit(sh(script), count=12, inputs=[f"{web.url}/big?token=1"], outputs=[])
    assert {printed(bundle, task).split()[1] for task in range(12)} == {"2000000"}
    assert web.statuses == [200]


def test_outputs_go_to_urls_of_every_kind_and_the_rest_comes_home(pool, web, site, tmp_path):
    (site / "osdf" / "set").mkdir(parents=True)
    (site / "osdf" / "set" / "a").write_text("plugged ")
    (tmp_path / "disk").mkdir()
    (tmp_path / "disk" / "b").write_text("local")
    remaps = {"put": f"{web.url}/in/", "tree": "osdf:///out/$(Process)", "copy": f"file://{tmp_path}/far/copy"}
    script = "mkdir tree; cat set/a b | tee put tree/x copy home"
    inputs, outputs = ["osdf:///set?recursive", f"file://{tmp_path}/disk/"], ["put", "tree", "copy", "home"]
    assert pool.submit(sh(script), inputs=inputs, outputs=outputs, remaps=remaps, stdout=f"{web.url}/log").wait().ok
    assert web.files == dict.fromkeys(("/in/put", "/log"), b"plugged local")
    written = (site / "osdf/out/0/x", tmp_path / "far/copy", tmp_path / "home")
    assert [path.read_text() for path in written] == ["plugged local"] * 3
    assert sorted(os.listdir()) == ["disk", "far", "home"]


def files_here():
    return {str(path): path.read_text() for path in Path().rglob("*") if path.is_file()}


def test_a_refused_upload_fails_the_task_and_loses_no_output(pool, web):
    web.faults = [{"status": 403}]
    bundle = pool.submit(sh("echo 1 | tee a b"), remaps={"a": f"{web.url}/a?Signature=hush"})
    with pytest.warns(towline.TowlineWarning, match=f"came home instead: unsent/{bundle.number}.0/a"):
        assert bundle.wait().states == {"failed": 1}
    assert next(bundle.tasks())["reason"].endswith(f"cannot send to {web.url}/a: the server answered 403 Forbidden")
    assert files_here() == {"b": "1\n", f"unsent/{bundle.number}.0/a": "1\n"}


def test_only_what_was_not_sent_comes_home_streams_included(pool, web):
    script, streams = "seq 100000 >&2; echo out", {"stdout": f"{web.url}/out", "stderr": "file:///dev/null/err"}
    bundle = pool.submit(sh(script), **streams)
    with pytest.warns(towline.TowlineWarning, match="came home instead"):
        assert bundle.wait().states == {"failed": 1}
    assert web.files == {"/out": b"out\n"}
    assert files_here() == {f"unsent/{bundle.number}.0/stderr": "".join(f"{n + 1}\n" for n in range(100_000))}


def test_two_outputs_for_one_url_both_come_home(pool, web):
    bundle = pool.submit(sh("echo 1 >a; echo 2 >b"), remaps=dict.fromkeys("ab", f"{web.url}/x"))
    with pytest.warns(towline.TowlineWarning, match="came home instead"):
        assert bundle.wait().states == {"failed": 1}
    assert (web.files, sorted(files_here().values())) == ({}, ["1\n", "2\n"])


def test_what_a_node_cannot_write_to_a_shared_disk_waits_at_the_broker(pool, shared):
    (shared / "results").touch()
    bundle = pool.submit(sh("echo 1 >a"), remaps={"a": "results/a"})
    with pytest.raises(towline.TowlineError, match="results"):
        bundle.wait()
    (shared / "results").unlink()
    bundle.fetch()
    assert files_here() == {"results/a": "1\n"}


def test_a_scheme_needs_a_plugin_of_the_sites_or_the_submitters(pool, tmp_path):
    write_plugin(tmp_path / "box.py", "box", tmp_path)
    Path("x").write_text("boxed")
    lines = "shell = cat x\ntransfer_input_files = box://./x\n"
    with pytest.raises(towline.InputError, match="box"):
        submit_text(pool, f"{lines}queue")
    assert printed(submit_text(pool, f"{lines}transfer_plugins = box = box.py\nqueue")) == "boxed"
    with pytest.raises(towline.InputError, match="outside the task's container"):
        submit_text(pool, f"{lines}transfer_plugins = box = box.py\ncontainer_image = /cvmfs/x\nqueue")


def test_streams_of_a_task_in_place_never_reach_the_broker(pool):
    before = stored(pool)
    bundle = submit_text(pool, "shell = seq 100000\noutput = logs/out\nshould_transfer_files = NO\nqueue")
    assert printed(bundle).split() == lines_of(Path("logs/out")) == [str(n + 1) for n in range(100_000)]
    assert stored(pool) == before
    Path("logs/out").unlink()
    first, *_, last = printed(bundle).splitlines()
    assert (first.startswith("[towline: this is the end of the output"), last) == (True, "100000")


def test_files_on_a_shared_disk_never_reach_the_broker(pool, shared):
    (shared / "data").mkdir()
    (shared / "data" / "in").write_bytes(content := os.urandom(100_000))
    (shared / "out").write_text("from an earlier bundle")
    before = stored(pool)
    bundle = pool.submit(sh("tee out <data/in; rm data/in"), inputs=["data"], stdout="logs/$(Process)", count=2)
    assert bundle.wait().ok
    assert [(shared / name).read_bytes() for name in ("data/in", "out", "logs/0", "logs/1")] == [content] * 4
    assert (stored(pool), sorted(os.listdir())) == (before, ["data", "logs", "out"])


@pytest.mark.parametrize("why", ["another site lacks it", "a link leads out"])
def test_a_path_that_some_node_may_not_see_goes_through_the_broker(pool, shared, tmp_path, monkeypatch, why):
    if why == "a link leads out":
        (shared / "in").symlink_to(tmp_path / "in")
    else:
        monkeypatch.setattr(pool, "_site_paths", lambda: {"local": [str(shared)], "other": ["/data"]})
    (shared / "in").write_bytes(os.urandom(100_000))
    before = stored(pool)
    assert printed(pool.submit(sh("wc -c <in"), inputs=["in"])) == "100000\n"
    assert len(stored(pool) - before) == 1


def test_on_a_shared_disk_no_output_replaces_another_tasks_or_a_script(pool, shared):
    text = "shell = echo $(Process) | tee result job.sub\noutput = said\nerror = quiet\nqueue 2"
    bundle = submit_text(pool, text)
    with pytest.warns(towline.TowlineWarning) as warned:
        assert bundle.wait().ok
    for pattern in ("result*", "said*", "job.*.sub"):
        assert sorted(path.read_text() for path in shared.glob(pattern)) == ["0\n", "1\n"]
    assert ((shared / "job.sub").read_text(), len(os.listdir()), len(warned)) == (text, 8, 2)


def test_on_a_shared_disk_a_retry_replaces_what_its_failure_left(pool, shared):
    assert pool.submit(sh("echo $TOWLINE_ATTEMPT | tee x; grep -q 2 x"), stdout="y", max_retries=1).wait().ok
    assert {path.name: path.read_text() for path in shared.iterdir()} == {"x": "2\n", "y": "2\n"}


def test_a_setup_runs_once_in_a_login_shell_and_beats_getenv_but_not_environment(pool, site, tmp_path, monkeypatch):
    (site / ".profile").write_text("module() { export LOADED=$2; }")
    for name in ("A", "B", "C", "GONE", "OF_SITE"):
        monkeypatch.setenv(name, "getenv")
    bundle = submit_text(
        pool,
        f"""shell = echo $A $B $C $LOADED $OF_SITE "$LINES" $GONE
        setup = echo ran >>{tmp_path}/runs; module load bwa; export B=setup C=setup LINES=$'1\\n2'; unset GONE
        environment = C=environment
        getenv = A, B, C, GONE, OF_SITE
        queue 6""",
    )
    assert {printed(bundle, task) for task in range(6)} == {"getenv setup environment bwa site 1\n2\n"}
    assert lines_of(tmp_path / "runs") == ["ran"]


def test_a_failing_setup_fails_its_tasks_with_its_output_until_it_is_mended(pool, tmp_path):
    bundle = pool.submit(["true"], count=3, setup=f"echo ran >>{tmp_path}/runs; cat {tmp_path}/tool; export A=1")
    assert bundle.wait().states == {"failed": 3}
    assert f"its setup failed with status 1: cat: {tmp_path}/tool: No such file" in next(bundle.tasks())["reason"]
    (tmp_path / "tool").touch()
    bundle.retry()
    assert (bundle.wait().ok, lines_of(tmp_path / "runs")) == (True, ["ran", "ran"])


def test_n9_a_flood_of_output_leaves_the_slots_memory_bounded(pool):
    peak = "grep VmHWM /proc/$PPID/status >&2"
    assert pool.submit(sh(f"{peak}; head -c 200M /dev/zero; {peak}"), stdout="flood", stderr="peaks").wait().ok
    before, after = (int(line.split()[1]) for line in lines_of(Path("peaks")))
    assert (after - before < 50_000, os.path.getsize("flood")) == (True, 200 << 20)
    os.unlink("flood")


class FrayedCable(Cable):
    """Each connection breaks after 4 MB in either direction."""

    def _copy(self, source, sink):
        count = 0
        with contextlib.suppress(OSError):
            while count < 4 << 20 and (block := source.recv(65536)):
                sink.sendall(block)
                count += len(block)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
            source.shutdown(socket.SHUT_RD)
        source.close()


@pytest.mark.thorough
def test_blobs_get_through_a_link_that_breaks_before_any_could_pass_whole(tmp_path):
    with contextlib.closing(Towline(tmp_path)) as command:
        command.start_broker()
        with contextlib.closing(FrayedCable(int(command.broker["url"].rpartition(":")[2]))) as cable:
            url, token = f"http://127.0.0.1:{cable.port}", json.loads((command.home / "token.json").read_text())
            command.start_pilot("--cpus", 1, TOWLINE_URL=url, TOWLINE_TOKEN=token)
            (tmp_path / "in").write_bytes(content := os.urandom(10 << 20))
            with towline.Client(url, token) as client:
                client._home = command.home
                assert client.submit(["cp", "in", "out"], inputs=["in"], folder=tmp_path).wait(120).ok
    assert (tmp_path / "out").read_bytes() == content


@pytest.mark.components
def test_a_container_comes_by_url_sees_shared_paths_and_runs_its_setup_inside(pool, shared, web, busybox_sif):
    web.files["/busybox.sif"] = busybox_sif.read_bytes()
    (shared / "seen").write_text("shared ")
    setup = 'export WHERE="$(readlink /bin/sh)"'
    bundle = pool.submit(sh(f"cat {shared}/seen; echo $WHERE"), container=f"{web.url}/busybox.sif", setup=setup)
    assert printed(bundle) == "shared busybox\n", next(bundle.tasks())
