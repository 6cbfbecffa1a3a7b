"""The client in a Python that calls itself Windows, and lacks the modules and calls that Windows lacks."""

import contextlib
import json
import ntpath
import sys
from pathlib import Path

import pytest

from support.commands import Towline, eventually, lines_of
from towline._deliver import layout

PRETENCE = str(Path(__file__).parents[1] / "support" / "windows")


@pytest.fixture
def windows(tmp_path):
    with contextlib.closing(Towline(tmp_path / "laptop", PYTHONPATH=PRETENCE, PYTHONIOENCODING="cp1252")) as command:
        yield command


def test_it_submits_to_a_broker_elsewhere_and_brings_outputs_home(towline, windows):
    towline.start_broker()
    towline.start_pilot("--cpus", 1)
    windows("login", towline.broker["url"], stdin=json.loads((towline.home / "token.json").read_text()))
    windows.write("tools/helper", "#!/bin/sh\nprintf 'a\\r\\nb\\032\\n'").chmod(0o644)
    script = "tools/helper >'12:30'; echo >'a\\..\\..\\b'; echo >JOB.SUB; echo ☃ >&2; exit 3"
    windows("submit", windows.job(script, "transfer_input_files = tools", "queue from -"), stdin="one\n")
    eventually(lambda: not list(windows.home.glob("following/*/1")))
    error = windows("wait", 1, status=1).stderr
    assert "names that Windows cannot hold" in error
    assert windows("why", 1).stdout.endswith("\\u2603\n")
    assert [task["exit_code"] for task in windows.json("tasks", 1)] == [3]
    assert windows.json("logs", "1.0")["stderr"] == "☃\n"
    (windows.work / "12%3A30").unlink()
    assert windows.json("fetch", 1)["states"] == {"failed": 1}
    assert (windows.work / "12%3A30").read_bytes() == b"a\r\nb\x1a\n"
    written = {path.name for path in windows.work.iterdir()} - {"job.sh", "job.sub", "tools"}
    assert written == {"12%3A30", "a%5C..%5C..%5Cb", "JOB.1.0.SUB"}
    assert lines_of(windows.home / "follower.log") == []


@pytest.mark.parametrize("command", [["status"], ["run", "job.sub"], ["broker"]])
def test_what_needs_a_broker_or_a_pilot_here_is_refused(windows, command):
    windows.job("true")
    assert "on Windows\nUse `towline run FILE --on SITE.toml`" in windows(*command, status=1).stderr


@pytest.mark.parametrize(
    "name, settings, path",
    [
        ("plain name.txt", {}, "plain name.txt"),
        ("C:x", {}, "C%3Ax"),
        ("file:stream", {}, "file%3Astream"),
        ("\\\\host\\share", {}, "%5C%5Chost%5Cshare"),
        ("a\\..\\..\\b", {}, "a%5C..%5C..%5Cb"),
        ("nul.tar.gz", {}, "%6Eul.tar.gz"),
        ("COM1", {}, "%43OM1"),
        ("job.sub.", {}, "job.sub%2E"),
        ("BASHRC~1", {}, "BASHRC%7E1"),
        ("d/.. /x?", {"outputs": ["d"]}, "d\\..%20\\x%3F"),
        ("d/D:x", {"outputs": ["d"], "remaps": [["d", "sub\\run"]]}, "sub\\run\\D%3Ax"),
        ("a:b", {"remaps": [["a:b", "into\\"]]}, "into\\a%3Ab"),
    ],
)
def test_no_name_from_a_node_leaves_its_folder_or_means_another_file(monkeypatch, name, settings, path):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(layout, "os", type("os", (), {"path": ntpath, "sep": "\\"}))
        landed = layout.landing(name, False, {"folder": "C:\\work", **settings})
    assert landed == f"C:\\work\\{path}"
