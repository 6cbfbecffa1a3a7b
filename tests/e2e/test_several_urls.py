"""Clients, pilots and relays that are given several URLs: here, doors in front of one real broker."""

import asyncio
import contextlib
import json
import os
import ssl
from functools import partial

import pytest

from support.commands import Towline, eventually, lines_of
from support.doors import Door
from support.front import Server
from towline import AccessError, Client, InputError, UnreachableError
from towline._login import Login, chosen_login, save_login
from towline_broker.certificate import own_certificate
from towline_pilot.connection import Connection
from towline_pilot.holdings import last_word
from towline_pilot.options import parse_failure_options
from towline_pilot.ways import Ways
from towline_sites.onward import Onward
from towline_wire.brokers import split_urls
from towline_wire.sync import WAKE_ROUTE

FAULTS = ("dead", "hung", "away")


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    with contextlib.closing(Towline(tmp_path_factory.mktemp("pool"))) as admin:
        admin.start_broker("--lease", "10s")
        admin.token = json.loads((admin.home / "token.json").read_text())
        yield admin


@pytest.fixture
def doors(admin):
    with contextlib.closing(Door(admin.broker["url"])) as one, contextlib.closing(Door(admin.broker["url"])) as other:
        yield one, other


@pytest.fixture
def client(admin, doors, towline, monkeypatch):
    monkeypatch.setenv("TOWLINE_HOME", str(towline.home))
    monkeypatch.setattr("towline._brokers._SILENCE_SECONDS", 0.1)
    monkeypatch.setattr("towline._brokers._ANSWER_SECONDS", 60.0)
    with Client([door.url for door in doors], admin.token) as client:
        yield client


def test_urls_are_tidied_and_wrong_ones_named():
    assert split_urls(" https://a:1/, HTTPS://b/pool,https://a:1,") == ["https://a:1", "https://b/pool"]
    for wrong, said in {"http://a,b:1": "'b:1' is not", ",": "',' is not", "https://a,http://b": "mixes"}.items():
        with pytest.raises(InputError, match=said):
            Client(wrong, "token")
    with pytest.raises(InputError, match="empty"):
        Client([], "token")


def test_a_saved_token_goes_to_the_saved_brokers_in_any_order_and_to_no_other(tmp_path, monkeypatch):
    monkeypatch.delenv("TOWLINE_TOKEN", raising=False)
    save_login(tmp_path, Login("http://a,http://b", "secret", None, "login"))
    assert {chosen_login(tmp_path, urls).token for urls in ("http://b,http://a", "http://b")} == {"secret"}
    with pytest.raises(InputError, match="no token"):
        chosen_login(tmp_path, "http://a,http://c")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_client_moves_on_and_then_stays(client, doors, fault, monkeypatch):
    first, second = doors
    client._api.get("me")
    assert not second.sent
    first.become(fault)
    with monkeypatch.context() as patch:
        if fault == "hung":
            patch.setattr("towline._brokers._ANSWER_SECONDS", 10.0)
        assert client._api.get("me")["admin"]
    first.become("open")
    client._api.get("limits")
    assert (first.count("GET /v1/limits"), second.count("GET /v1/limits")) == (0, 1)


@pytest.mark.filterwarnings("ignore:nothing can run")
def test_a_client_stays_with_a_broker_that_is_only_slow_to_answer(client, doors, towline):
    bundle = client.submit(["true"], folder=towline.work)
    assert client._api.get(f"bundles/{bundle.number}", wait=10)["active"]
    bundle.cancel()
    assert doors[0].count("GET /healthz") and not doors[1].sent


def test_errors_name_every_broker(client, doors):
    doors[0].become("away")
    doors[1].become("dead")
    with pytest.raises(UnreachableError) as raised:
        client.bundle(1)
    assert f"{doors[0].url} cannot serve: its store is out of reach" in str(raised.value)
    assert f"cannot reach the broker at {doors[1].url}" in str(raised.value)


def test_a_request_that_would_take_effect_twice_is_sent_once(admin, doors, towline, dead_url):
    first, second = doors
    login = {"TOWLINE_URL": f"{dead_url},{first.url},{second.url}", "TOWLINE_TOKEN": admin.token}
    first.loses = "POST /v1/tokens"
    assert "may have taken effect" in towline("token", "create", "lost", status=1, **login).stderr
    assert (first.count(first.loses), second.sent) == (1, [])


def test_login_tries_each_url(admin, doors, towline, dead_url):
    first, second = (door.url for door in doors)
    stranger = Server(lambda request: (200, b'{"broker": "another", "user": "ann"}'))
    with contextlib.closing(stranger):
        said = towline("login", first, stranger.url, stdin=admin.token, status=2).stderr
    assert f"{first} and {stranger.url} do not serve the same store" in said
    assert not (towline.home / "login.json").exists()
    done = towline("login", f"{dead_url},{first}", second, "--json", stdin=admin.token)
    assert json.loads(done.stdout)["url"] == f"{dead_url},{first},{second}"
    assert dead_url in done.stderr and first not in done.stderr


def test_pilots_spread_over_the_brokers_before_any_relay():
    args = ["--url=http://127.0.0.1:1,http://127.0.0.1:2", "--relay-url=http://127.0.0.1:3"]
    options = parse_failure_options([*args, f"--token-file={os.devnull}"])
    assert {"".join(way.url[-1] for way in Ways(options).candidates()) for _ in range(64)} == {"123", "213"}


def test_a_pilot_leaves_a_hung_broker_without_waiting_for_its_time_out(recorder):
    with contextlib.closing(Door(recorder.url)) as door:
        ways = Ways(parse_failure_options([f"--url={door.url}", f"--url={recorder.url}", f"--token-file={os.devnull}"]))
        with contextlib.closing(Connection(ways, "token", "one")) as connection:
            connection.sync(last_word("one"), 86400)
            ways.lease = 1.0
            door.become("hung")
            connection.sync(last_word("other"), 86400)
    assert ([each["pilot"] for each in recorder.syncs], ways.current.url) == (["one", "other"], recorder.url)


def test_a_pilot_moves_on_with_its_parked_request_and_loses_no_task(admin, client, doors, towline):
    urls = ",".join(door.url for door in doors)
    towline.start_pilot("--cpus", 2, TOWLINE_URL=urls, TOWLINE_TOKEN=admin.token)
    script = f"until [ -e {towline.work}/go ]; do sleep 0.1; done; head -c 100000 /dev/zero"
    running = client.submit(["sh", "-c", script], stdout="out", folder=towline.work)
    parking = f"POST {WAKE_ROUTE}"
    here, there = (
        doors if eventually(lambda: [door for door in doors if door.count(parking)]) == [doors[0]] else doors[::-1]
    )
    eventually(lambda: "running" in running.status().states)
    for fault in FAULTS:
        there.become("open")
        there.sent.clear()
        here.become(fault)
        eventually(lambda door=there: door.count(parking))
        here, there = there, here
    towline.write("go", "")
    assert running.wait().ok
    assert (towline.work / "out").stat().st_size == 100_000
    assert [result.attempts for result in running.results()] == [1]


def test_one_broker_that_answers_503_is_waited_for(admin, doors, towline):
    door = doors[0]
    towline("login", door.url, stdin=admin.token)
    towline.start_pilot("--cpus", 1)
    script = f"touch {towline.work}/begun; until [ -e {towline.work}/go ]; do sleep 0.1; done; echo done"
    number = towline.json("submit", towline.job(script, "output = out"))["bundle"]
    eventually((towline.work / "begun").exists)
    door.become("away")
    waiting = towline.start("wait", number)
    towline.write("go", "")
    eventually(lambda: "its store is out of reach" in waiting.log.read_text())
    door.become("open")
    assert (waiting.wait(90), lines_of(towline.work / "out")) == (0, ["done"])


def test_the_follower_takes_up_a_new_list_when_its_own_brokers_have_gone(admin, doors, towline):
    old, new = doors
    towline("login", old.url, stdin=admin.token)
    towline("submit", towline.job("echo home", "output = out"))
    eventually(lambda: old.count("GET /v1/bundles/") > 1)
    old.become("dead")
    towline("login", new.url, stdin=admin.token)
    towline.start_pilot("--cpus", 1)
    eventually(lambda: lines_of(towline.work / "out") == ["home"])
    assert len(list((towline.home / "following").iterdir())) == 1


@pytest.fixture
def secure(tmp_path):
    """Makes a TLS server that answers with its name, and with the status that `statuses` has for it."""
    with contextlib.ExitStack() as stack:

        def serve(name, certificate):
            pin = own_certificate(tmp_path / certificate, "broker").pin()
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(tmp_path / certificate)
            # Or an idle connection would stall the others.
            tls.wrap_socket = partial(tls.wrap_socket, do_handshake_on_connect=False)
            server = Server(lambda request: (serve.statuses.get(name, 200), json.dumps(name).encode()), tls)
            return stack.enter_context(contextlib.closing(server)).url, pin

        serve.statuses = {}
        yield serve


def test_a_broker_with_another_certificate_is_passed_over(secure, tmp_path, monkeypatch):
    monkeypatch.setenv("TOWLINE_HOME", str(tmp_path))
    (wrong, _), (right, pin) = secure("wrong", "other.pem"), secure("right", "ours.pem")
    with Client([wrong, right], "token", pin=pin) as client:
        assert client._api.get("me") == "right"
    with Client([wrong, right], "token", pin="0" * 64) as client, pytest.raises(AccessError, match=f"{wrong}.*{right}"):
        client._api.get("me")


@pytest.mark.parametrize("fault", [*FAULTS, "untrusted"])
def test_a_relays_connections_leave_a_broker_that_is_unwell(secure, fault, monkeypatch):
    monkeypatch.setattr("towline_sites.onward._ANSWER_SECONDS", 1.0)
    monkeypatch.setattr("towline_sites.onward.random.choice", lambda urls: urls[0])
    (one, _), (other, pin) = (
        secure("one", "other.pem" if fault == "untrusted" else "ours.pem"),
        secure("other", "ours.pem"),
    )
    secure.statuses["one"] = 503 if fault == "away" else 200

    async def next_port(door):
        onward = Onward(f"{door.url},{other}", pin)
        _, first = await onward.connect()
        watching = asyncio.ensure_future(onward.keep_watch())
        while not first.is_closing():
            await asyncio.sleep(0.05)
        with contextlib.closing((await onward.connect())[1]) as second:
            watching.cancel()
            return second.get_extra_info("peername")[1]

    with contextlib.closing(Door(one)) as door:
        door.become(fault if fault in ("dead", "hung") else "open")
        assert other.endswith(f":{asyncio.run(asyncio.wait_for(next_port(door), 90))}")
