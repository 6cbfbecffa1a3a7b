"""A real broker, and a pilot that sends hostile names, reasons and outputs."""

import contextlib
import csv
import io
import json
import logging
import re
import sqlite3
import sys
import warnings
from pathlib import Path

import pytest

import towline
from support.commands import Towline
from support.hostile import HandmadePilot, archive, inline
from towline._deliver import outputs
from towline.cli import main
from towline.cli.progress import Progress
from towline.cli.screens import screen_for
from towline.cli.spreadsheet import print_csv
from towline_core.logs import InertFormatter
from towline_pilot.log import log

NASTY = "=x\x1b]0;title\x07\x1b[2J\x9b2J\u202e\u2066\u2028\x08[/red]\rFORGED\n...\nFORGED"
STEERING = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

pytestmark = pytest.mark.filterwarnings("ignore:.*nothing can run")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with contextlib.closing(Towline(tmp_path_factory.mktemp("hostile"))) as command:
        command.start_broker()
        yield command


@pytest.fixture
def client(served, tmp_path, monkeypatch):
    monkeypatch.setenv("TOWLINE_HOME", str(served.home))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    with towline.Client() as client:
        yield client


@pytest.fixture
def pilot(client):
    pilot = HandmadePilot(client, NASTY, Up="../outside/kept", Dot=".profile", Nothing="")
    yield pilot
    pilot.leave()


@pytest.fixture
def outside(tmp_path):
    """A folder beside the submitter's, which must stay as it is."""
    folder = tmp_path / "outside"
    folder.mkdir()
    (folder / "kept").write_text("kept")
    yield folder
    assert tree(folder) == {"kept": "kept"}
    assert {path.name for path in tmp_path.iterdir()} == {"work", "outside"}


class Terminal(io.TextIOWrapper):
    def __init__(self, is_terminal=True):
        super().__init__(io.BytesIO(), encoding="utf-8", write_through=True)
        self.isatty = lambda: is_terminal

    @property
    def shown(self):
        return self.buffer.getvalue().decode()


@pytest.fixture
def run(monkeypatch):
    def run(*words, is_terminal=True):
        screen = Terminal(is_terminal)
        with monkeypatch.context() as patch, warnings.catch_warnings(), contextlib.suppress(SystemExit):
            for name, value in {"argv": ["towline", *map(str, words)], "stdout": screen, "stderr": screen}.items():
                patch.setattr(sys, name, value)
            main()
        return screen.shown

    return run


def tree(folder=Path()):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(folder)): path.read_text() for path in files if not path.name.startswith("job.s")}


def submit(client, settings="", count=1):
    Path("job.sh").write_text("#!/bin/sh\n")
    Path("job.sub").write_text(f"executable = job.sh\n{settings}\nqueue {count}\n")
    return client.submit_file("job.sub")


def files(*entries):
    return {"files": inline(archive(*entries))}


def warnings_of(bundle):
    with pytest.warns(towline.TowlineWarning) as caught:
        bundle.wait()
    return "\n".join(str(each.message) for each in caught)


def is_inert(text):
    return not STEERING.search(text) and not re.search("^FORGED", text, re.MULTILINE)


def test_bad_results_land_nowhere_and_stop_no_other(client, pilot, outside, monkeypatch):
    monkeypatch.setattr(outputs, "_MOST_ENTRIES", 5)
    names = ("../outside/kept", f"{outside}/kept", "out/../../outside/x", "out/a\0", "out/" * 1500 + "x")
    bad = [files((name, b"bad")) for name in (*names, "out/" + "x" * 300)]
    bad += [
        files(("out/device", b"", b"c")),
        files(("out/vast", b"bad", b"f", 2**62)),
        files(*[("out", b"", b"d")] * 6),
    ]
    bad += [{"files": inline(b"no archive")}, {"files": {"data": "A"}}, {"stdout": {"data": "é"}}]
    absurd = {"runtime": 1e9, "cpu_time": 1e9, "peak_memory": 2**50}
    bundle = submit(client, "transfer_output_files = out\nlog = job.s.log\noutput = job.s.out", len(bad) + 1)
    pilot.finish(bundle, *bad, files(("out/good", b"good")) | absurd)
    with pytest.warns(match=f"and {len(bad) - 6} more"), pytest.raises(towline.TowlineError, match="unsafe entry"):
        bundle.wait()
    assert tree() == {"out/good": "good"}
    assert Path("job.s.log").read_text().count("Job terminated") == 1


@pytest.mark.parametrize("declared, prefix", [(".", ""), ("out/", "out/"), ("., other", "")])
def test_names_that_a_task_chose_make_no_dotfile_replace_no_script_and_follow_no_link(
    client, pilot, outside, declared, prefix
):
    Path("door").symlink_to(outside)
    Path("soft").symlink_to(outside / "kept")
    bundle = submit(client, f"transfer_output_files = {declared}")
    names = (".profile", ".git/hooks/x", "job.sh", "job.sub", "door/kept", "soft", "made/x")
    entries = [(prefix + "made", bytes(outside), b"l"), *((prefix + name, b"new") for name in names)]
    pilot.finish(bundle, files(*entries))
    said, task = warnings_of(bundle), f"{bundle.number}.0"
    expected = (f"job.{task}.sh", f"job.{task}.sub", f"door.{task}/kept", f"soft.{task}", "made/x")
    assert tree() == dict.fromkeys(expected, "new")
    assert Path("job.sh").read_text() == "#!/bin/sh\n"
    assert all(words in said for words in ("did not ask for", "would have replaced", "through a link"))


def test_only_a_folder_that_is_named_may_hold_dotfiles(client, pilot):
    entries = files(("new", b"", b"d"), ("new/.meta", b"x"), ("new/plain", b"x"))
    bundle = submit(client, "transfer_output_files = .")
    pilot.finish(bundle, entries)
    assert "new/.meta" in warnings_of(bundle)
    assert tree() == {"new/plain": "x"}
    bundle = submit(client, "transfer_output_files = new")
    pilot.finish(bundle, entries)
    assert bundle.wait().ok
    assert tree() == {"new/plain": "x", "new/.meta": "x"}


def test_one_name_many_times_loses_nothing_and_a_lone_pilot_has_one_archive(client, pilot):
    bundle = submit(client)
    pilot.finish(
        bundle, files(*(("x", b"%d" % (n % 3)) for n in range(6))) | {"more_files": [files(("y", b""))["files"]]}
    )
    warnings_of(bundle)
    assert tree() == {"x": "0", f"x.{bundle.number}.0": "1", f"x.{bundle.number}.0-2": "2"}


def test_a_pilots_attribute_chooses_no_folder(client, pilot, outside):
    remaps = f'transfer_output_remaps = "a = $$(Nothing){outside}/kept; b = $$(Own)"\n+Own = "own/b"'
    bundle = submit(client, f"output = $$(Up)\nerror = $$(Dot)\n{remaps}")
    pilot.finish(bundle, {"stdout": inline(b"x"), "stderr": inline(b"x"), **files(("a", b"x"), ("b", b"x"))})
    assert bundle.wait().ok
    assert set(tree()) == {"_._outside_kept", "_profile", f"_{outside}/kept", "own/b"}


def test_a_name_that_has_lost_its_value_stops_no_other_delivery(client, pilot, served):
    bundle = submit(client, "output = $(Process).$$([ifThenElse(ProcId == 0, Dot, 1)])", 2)
    pilot.finish(bundle, *[{"stdout": inline(b"x")}] * 2)
    with contextlib.closing(sqlite3.connect(served.home / "broker/towline.db", timeout=60)) as store, store:
        store.execute("UPDATE pilot SET description = json_remove(description, '$.attributes.Dot')")
    with pytest.raises(towline.TowlineError, match="has no value"):
        bundle.wait()
    assert tree() == {"1.1": "x"}


def test_every_report_is_inert(client, pilot, run):
    named = client.submit(["true"], count=2, name=NASTY)
    logged = submit(client, 'log = job.s.log\non_exit_hold = true\non_exit_hold_reason = "$$(None:x)\x1b[2J\u202e"')
    streams = {"stdout": inline(NASTY.replace("FORGED", "").replace("\r", "").encode())}
    streams["stderr"] = streams["stdout"]
    litter = {"left_behind": [NASTY], **files((f"d/{NASTY}", b""))}
    pilot.finish(named, {"exit_code": 1, **streams, **litter}, {"outcome": "error", "error": NASTY + "\udcff"})
    pilot.finish(logged, {"outcome": "error", "error": "...\n" + NASTY})
    pilot.resting = NASTY
    pilot.sync()
    waiting, n = client.submit(["true"], name=NASTY), named.number
    commands = [
        *(("wait", n), ("fetch", n), ("status",), ("status", n), ("tasks", n), ("attempts", f"{n}.1"), ("pilots",)),
        *(("why", n), ("why", f"{n}.1"), ("why", waiting.number), ("logs", f"{n}.0"), ("usage",), ("audit",)),
        *(("usage", "--by", "bundle"), ("wait", logged.number), ("why", logged.number), ("user", "list")),
        *(("token", "list"), ("site", "list"), ("cancel", waiting.number), ("cancel", logged.number)),
    ]
    shown = {words: run(*words, is_terminal=words[0] != "wait") for words in commands}
    shown |= {words: run(*words) for words in (("logs", "-f", f"{n}.0"), ("logs", "-f", f"{n}.1"))}
    assert [words for words, text in shown.items() if not is_inert(text) or "Usage:" in text] == []
    for words in commands[:11]:
        assert "\\x1b]0;title" in shown[words], words
    assert len(shown["tasks", n].splitlines()) == 3
    for words in commands:
        assert is_inert(run(*words, "--json", is_terminal=False)), words
    assert json.loads(run("status", n, "--json"))["name"] == NASTY
    assert run("logs", f"{n}.0", is_terminal=False).count("\x1b]0;title") == 2

    events = Path("job.s.log").read_text()
    lines = [line.strip() for line in events.splitlines()]
    assert is_inert(events) and sum(line.startswith("...") for line in lines) == len(re.findall(r"(?m)^0\d\d ", events))

    rows = csv.DictReader(io.StringIO(run("usage", "--since", "1d", "--by", "bundle", "--csv")))
    (row,) = (row for row in rows if row["bundle"] == str(n))
    assert row["name"].startswith("'=x\\x1b") and row["attempts"] == "2"


def test_a_progress_bar_takes_no_markup_and_no_escape(client, monkeypatch):
    bundle, screen = client.submit(["true"]), Terminal()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "300")
    monkeypatch.setattr(sys, "stderr", screen)
    with Progress(bundle) as progress:
        progress._show(bundle.status(), NASTY)
    bundle.cancel()
    assert "[/red]" in screen.shown and "\x1b]0;" not in screen.shown and "\u202e" not in screen.shown


def test_a_terminal_gets_colours_but_nothing_else_however_the_bytes_are_cut(monkeypatch):
    monkeypatch.setattr(sys, "stdout", screen := Terminal())
    with screen_for("stdout") as ours:
        ours.writelines(bytes([byte]) for byte in "\x1b[31mé\r\x1b[2J\u202e".encode() + b"\x9b\x1b")
    assert screen.shown == "\x1b[31mé\r\\x1b[2J\\u202e\\x9b\\x1b\x1b[0m"


def test_logs_of_broker_and_pilot_forge_no_entry(capsys):
    log(NASTY)
    assert is_inert(capsys.readouterr().err)
    assert is_inert(InertFormatter().format(logging.makeLogRecord({"msg": "from %s", "args": (NASTY,)})))


def test_csv_holds_no_formula_and_marks_its_encoding_only_if_need_be(capsysbinary):
    print_csv(["name"], [[cell] for cell in ("=1", "+1", "-1", "@a", "\t=1", "\r=1", " =1", "a;=1", 'a,"b"', -1, None)])
    lines = ["name", "'=1", "'+1", "'-1", "'@a", r"\t=1", r"\r=1", "' =1", "a;'=1", '"a,""b"""', "-1", '""', ""]
    assert capsysbinary.readouterr().out.decode() == "\r\n".join(lines)
    print_csv(["name"], [["Zoë"]])
    assert capsysbinary.readouterr().out == "\ufeffname\r\nZoë\r\n".encode()


@pytest.mark.parametrize("words", [("--since", "May"), ("--since", "2031"), ("--csv", "--json")])
def test_usage_names_the_fix_for_bad_options(client, run, words):
    assert re.fullmatch(r"error: --.*\n(Write|Leave) .*\n", run("usage", *words))
