"""`top`, completion and `--log-format`, with a real broker, terminal and shells."""

import json
import os
import signal
import socket
import sys
import termios
import threading
from contextlib import closing, contextmanager

import httpx
import pexpect
import pytest

from support.application import Application
from support.commands import Towline, lines_of
from support.metrics import samples_of
from towline.cli.completing.suggestions import suggest
from towline_broker.accounts import issue_token
from towline_broker.store.tables import bundles
from towline_broker.store.writer import Tx


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """Bundle 1 has failed, and bundle 2 waits for a GPU."""
    with closing(Application(tmp_path_factory.mktemp("store"))) as pool:
        pool.submit()
        pool.pilot().end_all(exit_code=3).sync()
        pool.do(Tx.update, bundles, pool.submit(3, gpus=1), name="`touch pwned`: x")
        login = {"TOWLINE_URL": pool.url, "TOWLINE_TOKEN": pool.do(issue_token, "user", pool.user("alice").user_id)}
        with closing(Towline(tmp_path_factory.mktemp("busy"), **login)) as towline:
            towline.store = pool.store
            yield towline


@contextmanager
def terminal(towline, *argv, **env):
    path = f"{os.path.dirname(sys.executable)}:{towline.env['PATH']}"
    # pytest's workers inherit these two from readline, and they would override the terminal's size.
    inherited = {key: value for key, value in towline.env.items() if key not in ("COLUMNS", "LINES")}
    env = inherited | {"TERM": "xterm", "PATH": path} | env
    with pexpect.spawn(argv[0], list(argv[1:]), cwd=towline.work, env=env, encoding="utf-8", timeout=90) as child:
        try:
            yield child
        finally:
            # pexpect itself would allow it only half a second to end.
            child.kill(signal.SIGKILL)
            child.wait()


@pytest.mark.components
@pytest.mark.thorough
def test_the_log_is_json_and_agrees_with_the_metrics(towline):
    broker = towline.start_broker("--log-format", "json")
    towline.start_pilot("--cpus", 1)
    towline("submit", towline.job("exit 3"), "--wait", status=1)
    token = towline("token", "create", "prometheus", "--metrics").stdout.strip()
    reply = httpx.get(f"{towline.broker['url']}/metrics", headers={"Authorization": f"Bearer {token}"}, trust_env=False)
    assert samples_of(reply.text)['broker_task_ends_total{state="failed"}'] == 1
    assert "only reads /metrics" in towline("status", TOWLINE_TOKEN=token, status=1).stderr
    entries = [json.loads(line) for line in lines_of(broker.log) if not line.startswith(("Serving", "Others"))]
    (failure,) = (each for each in entries if each.get("event") == "task_failed")
    assert [failure[key] for key in ("bundle", "task", "attempt", "pilot")] == [1, 0, 1, 1]
    assert "tl_" not in broker.log.read_text() and token not in broker.log.read_text()


def test_top_prints_once_in_a_pipe(busy):
    found = busy.json("top")
    assert (found["pilots"], found["states"], found["sites"][0]["cpus"]) == (1, {"queued": 3}, 1)
    assert [(each["bundle"], each["ended"]) for each in found["bundles"]] == [(2, False), (1, True)]
    text = busy("top").stdout
    assert "GPU" in found["bundles"][0]["why"] and found["bundles"][0]["why"][:100] in text
    assert "1 failed" in text and "\x1b" not in text
    assert "at least 1s" in busy("top", "--interval", "0.1s", status=2).stderr


def test_top_follows_the_pool_and_gives_the_terminal_back(busy):
    with terminal(busy, *busy.program, "top", "--interval", "1s") as child:
        child.expect("3 queued")
        busy("hold", 2)
        child.expect("3 held")
        busy("release", 2)
        child.setwinsize(12, 40)
        child.expect("BUNDLE(?:(?!NAME).)*TASKS")
        freed = threading.Event()
        busy.store.submit(lambda tx: freed.wait())
        try:
            child.send("q")
            child.expect_exact("\x1b[?1049l")
            child.expect(pexpect.EOF)
        finally:
            freed.set()
        assert termios.tcgetattr(child.child_fd)[3] & termios.ECHO and child.wait() == 0


@pytest.mark.parametrize(
    ("line", "words", "takes_files"),
    [
        ("st", ["status", "stop"], False),
        ("--on hpc.toml wh", ["why"], False),
        ("--v", ["--version"], False),
        ("site p", ["pause"], False),
        ("run --fr", ["--fresh"], False),
        ("run ", [], True),
        ("run job.sub --site ", [], True),
        ("run --site=h", [], True),
        ("site add ", [], True),
        ("broker --lease ", [], False),
        ("broker --log-format ", ["text", "json"], False),
        ("broker --log-format=j", ["--log-format=json"], False),
        ("broker --log-format = j", ["json"], False),
        ("completion z", ["zsh"], False),
        ("each -- ls --", [], True),
        ("nonsense ", [], False),
        ("why ", ["2", "1"], False),
        ("logs -f 1", ["1"], False),
        ("purge 1 ", ["2", "1"], False),
        ("graph ", ["2", "1"], True),
        ("why 1 ", [], False),
        ("--on hpc.toml why ", [], False),
    ],
)
def test_suggestions(busy, monkeypatch, line, words, takes_files):
    for name in ("TOWLINE_HOME", "TOWLINE_URL", "TOWLINE_TOKEN"):
        monkeypatch.setenv(name, busy.env[name])
    monkeypatch.setattr("towline.cli.completing.names._PATIENCE_SECONDS", 90)
    *before, begun = line.split(" ")
    found = suggest(before, begun)
    assert (list(found.words), found.takes_files) == (words, takes_files)


def test_sites_are_suggested_unless_a_shell_would_read_more_into_them(monkeypatch):
    sites = [{"name": name, "kind": "slurm", "state": "active"} for name in ("hpc", "$(id)", "-x")]
    monkeypatch.setattr("towline.cli.completing.names._listing", lambda route: sites)
    assert suggest(["site", "show"], "").words == {"hpc": "slurm, active"}


def test_completion_starts_no_broker_and_gives_up_on_a_silent_one(towline):
    assert towline("completion", "bash", "--", "why", "").stdout == "words\n"
    assert not (towline.home / "broker.log").exists()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        login = {"TOWLINE_URL": f"http://127.0.0.1:{silent.getsockname()[1]}", "TOWLINE_TOKEN": "tl_x"}
        assert towline("completion", "bash", "--", "why", "", **login).stdout == "words\n"


_SHELLS = {
    "bash": (["--norc", "--noprofile"], "source towline.bash"),
    "zsh": (["-f"], "autoload compinit; compinit -u -D; source towline.zsh"),
    "fish": (["--no-config"], "source towline.fish"),
}
_PATIENT_TOWLINE = f"""#!{sys.executable}
from towline.__main__ import main
from towline.cli.completing import names
names._PATIENCE_SECONDS = 60
raise SystemExit(main())
"""


@pytest.mark.components
@pytest.mark.parametrize(
    "shell", ["bash", *(pytest.param(name, marks=pytest.mark.thorough) for name in ("zsh", "fish"))]
)
@pytest.mark.parametrize(
    "lines",
    [
        {"why 2": "why|2|Z|", "run my": "run|my sweep.sub|Z|"},
        pytest.param(
            {"sta": "status|Z|", "run --fr": "run|--fresh|Z|", "broker --log-format=j": "broker|--log-format=json|Z|"}
            | {"run --site=my": "run|--site=my sweep.sub|Z|"},
            marks=pytest.mark.thorough,
        ),
    ],
    ids=["names", "options"],
)
def test_a_tab_completes(busy, shell, lines, tmp_path):
    """A finished word gets a space after it. The line then goes to printf, in place of the command."""
    options, loading = _SHELLS[shell]
    busy.write(f"towline.{shell}", busy("completion", shell).stdout)
    busy.write("my sweep.sub", "")
    path = f"{busy.write('bin/towline', _PATIENT_TOWLINE).parent}:{busy.env['PATH']}"
    folders = {"XDG_CONFIG_HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path), "HISTFILE": ""}
    with terminal(busy, shell, *options, "-i", PATH=path, EDITOR="", VISUAL="", **folders) as child:
        child.sendline(f"{loading}; printf '%s|' rea dy")
        child.expect_exact("rea|dy|")
        for begun, finished in lines.items():
            child.sendline(f"towline {begun}\tZ\x01printf '%s|' ")
            child.expect(r"towline\|(.*?Z\|)")
            assert child.match[1] == finished
    assert not (busy.work / "pwned").exists()
