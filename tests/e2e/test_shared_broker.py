"""`towline broker` with its users and pilots."""

import contextlib
import re
import socket

import pytest

from support.commands import Towline, eventually, lines_of


@pytest.fixture
def bob(towline, tmp_path):
    """Another user of a running broker, whose admin is `towline`."""
    towline.start_broker()
    added = towline.json("user", "add", "bob")
    assert added.keys() == {"user", "token"}
    with contextlib.closing(Towline(tmp_path / "bob")) as bob:
        bob("login", towline.broker["url"], stdin=added["token"] + "\n")
        bob.token = added["token"]
        yield bob


def test_the_store_holds_no_token(towline, bob):
    assert bob.token.encode() not in b"".join(
        path.read_bytes() for path in (towline.home / "broker").glob("towline.db*")
    )


def test_users_are_kept_apart(towline, bob):
    towline("submit", towline.job("true"))
    assert bob.json("submit", bob.job("echo hello", "output = out")) == {"bundle": 2, "count": 1}
    assert [each["bundle"] for each in bob.json("status")] == [2]
    for command in ("status", "cancel", "logs", "fetch"):
        assert "you have no bundle 1" in bob(command, 1, status=2).stderr
    assert "only an admin" in bob("user", "add", "eve", status=1).stderr
    towline.start_pilot("--share", "trusted")
    towline("wait", 2)
    bob("wait", 2)
    assert (lines_of(bob.work / "out"), towline("logs", 2).stdout) == (["hello"], "hello\n")
    assert "only its owner" in towline("fetch", 2, status=1).stderr
    assert [(each["user"], each["attempts"]) for each in bob.json("usage")] == [("bob", 1)]


def test_steering_a_bundle(towline):
    towline.start_broker()
    towline.start_pilot("--cpus", 2, "--memory", "1GB", "--attr", 'Colour="red"')
    job = towline.job(
        "test $TOWLINE_ATTEMPT$TOWLINE_TASK != 11 || { echo oops >&2; exit 2; }", "request_memory = 4GB", "queue 2"
    )
    assert "asks 4 GB of memory; the largest pilot has 1 GB" in towline("submit", job).stderr
    assert "2 tasks queued: asks 4 GB" in towline("why", 1).stdout
    assert towline.json("hold", 1)["changed"] == 2
    assert "2 tasks held (first: 1.0): held by" in towline("wait", 1, status=1).stderr
    assert "Did you mean request_memory?" in towline("edit", 1, "reqest_memory=1", status=2).stderr
    towline("edit", 1, "arguments=x", status=2)
    towline("edit", 1, "request_memory=500MB", 'requirements=Colour == "red"')
    towline("edit", 1, "request_memory=1$(Process)", status=2)
    towline("edit", 1, "sites=nowhere", "+Tag=1", "periodic_remove=false")
    towline("edit", 1, "sites=", "+Tag=", "periodic_remove=")
    towline("release", 1)
    assert towline.json("wait", 1, status=1)["states"] == {"done": 1, "failed": 1}
    (reason,) = towline.json("why", 1)["reasons"]
    assert (reason["message"], reason["task"], reason["stderr"]) == ("exit code 2", 1, "oops")
    towline("retry", "1.1")
    towline("wait", 1)
    assert "bundle 1 has no task 2" in towline("cancel", "1.2", status=2).stderr


def test_groups_and_limits(towline):
    towline("user", "add", "bob", "--group", "physics")
    towline("user", "add", "carol")
    towline("user", "set", "carol", "--group", "physics")
    towline("group", "set", "physics", "--weight", 2.5)
    assert [(each["group"], each["weight"]) for each in towline.json("usage")] == [(None, 1), *[("physics", 2.5)] * 2]
    assert (towline.json("limit", "MATLAB", 3), towline.json("limit", "matlab", "--lift")) == ({"matlab": 3}, {})


def test_a_pilot_hides_batch_variables_and_tokens_and_leaves_when_idle(towline, bob):
    bob("submit", bob.job("env", "request_gpus = 1\ngetenv = true"), TOWLINE_TOKEN=bob.token, FROM_SHELL="1")
    outer = {
        "TOWLINE_TOKEN": bob.token,
        "SLURM_JOB_ID": "5",
        "PMI_RANK": "0",
        "FROM_PILOT": "2",
        "CUDA_VISIBLE_DEVICES": "3",
    }
    bob("pilot", "--gpus", 1, "--idle-timeout", "1s", **outer)
    seen = bob("logs", "1.0").stdout
    assert {"FROM_SHELL=1", "FROM_PILOT=2", "CUDA_VISIBLE_DEVICES=3"} <= set(seen.splitlines())
    assert not re.search(f"SLURM_JOB_ID|PMI_RANK|{bob.token}", seen)
    assert bob.json("pilots") == []


def test_a_task_that_outlasts_the_only_pilot_is_held(towline):
    towline("submit", towline.job("sleep 500"))
    for _ in range(2):  # a first attempt that starts late in its pilot's life earns a second
        towline("pilot", "--walltime", "6s", "--idle-timeout", "1s")
    assert "outgrew every shape" in towline("wait", 1, status=1).stderr


def test_tls_with_a_pinned_certificate(towline, tmp_path):
    from towline_broker.certificate import own_certificate

    certificate = own_certificate(tmp_path / "certificate.pem", "localhost")
    broker = towline.start_broker("--cert", certificate.path)
    url, token = towline.broker["url"], towline.json("user", "add", "bob")["token"]
    assert url.startswith("https://")
    assert certificate.pin() in broker.log.read_text()
    with contextlib.closing(Towline(tmp_path / "bob", TOWLINE_TOKEN=token)) as bob:
        assert "--pin" in bob("login", url, status=1).stderr
        assert f"has the fingerprint {certificate.pin()}" in bob("login", url, "--pin", "0" * 64, status=1).stderr
        bob("login", url, "--pin", certificate.pin())
        bob("run", bob.job("head -c 3000000 /dev/zero >big"))
        assert (bob.work / "big").stat().st_size == 3_000_000


def test_a_busy_port_and_an_unreachable_broker_get_one_clear_message(towline):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        error = towline("broker", "--port", port, status=1).stderr
    assert error == f"error: port {port} on 127.0.0.1 is already in use\nChoose another port, with --port.\n"
    broker = towline.start_broker()
    assert "already running" in towline("broker", "--port", 0, status=1).stderr
    url = towline.broker["url"]
    broker.terminate()
    assert broker.wait() == 0
    error = towline("submit", towline.job("true"), status=1).stderr
    assert error.startswith(f"error: cannot reach the broker at {url}: Connection refused\nStart it again")
    towline("logout")
    eventually(lambda: towline.json("status") == [])
