"""The limits on a request's size and rate, and how clients and pilots take a refusal."""

import asyncio
import contextlib
import io
import json
import socket
import time
from collections import Counter
from urllib.parse import urlsplit

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import towline
from support.application import Application, Call
from support.world import chunk, digest
from towline._api import Api
from towline._login import Login
from towline.cli import app as command_line
from towline_broker.accounts import issue_token
from towline_broker.accounts.callers import end_tokens
from towline_broker.routes import bodies
from towline_broker.settings import RequestLimits
from towline_broker.store.tables import tokens
from towline_pilot.connection import BusyError, Connection, ride_out
from towline_pilot.options import parse_options
from towline_pilot.ways import Ways
from towline_wire.units import KB, MB

ME = Call("GET", "/v1/me")
RATE, BURST = 2, 20


class Clock:
    """The gate's. It stands still, except while a client or a pilot backs off."""

    def __init__(self):
        self.now, self.pauses = time.monotonic(), []

    def sleep(self, seconds):
        self.now += seconds
        self.pauses.append(seconds)

    def monotonic(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in ("towline_broker.routes.callers", "towline._api", "towline_pilot.connection"):
        monkeypatch.setattr(f"{module}.time", clock)
    return clock


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with contextlib.closing(Application(tmp_path_factory.mktemp("gate"))) as application:
        yield application


@pytest.fixture
def strict(tmp_path, clock):
    with contextlib.closing(Application(tmp_path, RequestLimits(RATE, 16 * MB))) as application:
        yield application


def token_of(application, name="bob"):
    return application.do(issue_token, "user", application.user(name).user_id)


async def in_pieces(*pieces, then=None):
    for piece in pieces:
        yield piece
    if then:
        await then()


def statuses(application, call, token, count):
    return Counter(application.send(call, token).status_code for _ in range(count))


def jobs_during(application, action):
    jobs, submit = [], application.store.submit
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(application.store, "submit", lambda job, *args: jobs.append(job) or submit(job, *args))
        return action(), len(jobs)


def connect(application):
    return socket.create_connection(("127.0.0.1", urlsplit(application.url).port), timeout=60)


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_body_may_reach_its_routes_limit_and_not_pass_it(shared, is_chunked):
    def put(size):
        body = b"{}".ljust(size)
        headers = {"Authorization": f"Bearer {token_of(shared)}", "Content-Type": "application/json"}
        content = iter([body[:100], body[100:]]) if is_chunked else body
        return httpx.put(f"{shared.url}/v1/drafts/size", content=content, headers=headers, trust_env=False, timeout=60)

    assert put(MB).status_code == 200
    refused = put(MB + 1)
    assert (refused.status_code, "1 MB" in refused.json()["cause"]) == (413, True)


def test_a_body_that_is_declared_too_large_is_refused_before_it_comes(shared):
    with connect(shared) as connection:
        head = f"POST /v1/blobs HTTP/1.1\r\nAuthorization: Bearer {token_of(shared)}\r\nContent-Length: {10**12}"
        connection.sendall(f"{head}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_submission_has_a_limit_of_its_own_and_a_file_has_none(strict):
    api, content = Api(Login(strict.url, token_of(strict))), bytes(17 * MB)
    api.call("PUT", "drafts/big", {})
    api.call("POST", "drafts/big/tasks", [chunk(1000, mark=2000 * "x")])
    with pytest.raises(towline.InputError, match="--max-request-size"):
        api.call("POST", "drafts/big/tasks", [chunk(9000, 1000, mark=2000 * "x")])
    api.call("POST", "drafts/big/inputs", [digest(content)])
    api.upload(f"blobs/{digest(content)}", lambda start: [content[start:]])
    assert api.call("POST", "drafts/big/inputs", [digest(content)]) == []


@pytest.mark.parametrize(
    "start",
    [b"GET /", b"GET /healthz HTTP/1.1\r\nX: ", b"POST /v1/me HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: "],
    ids=["address", "header", "trailer"],
)
def test_a_head_without_end_is_cut_off(shared, start):
    with connect(shared) as connection, pytest.raises(ConnectionError):
        connection.sendall(start)
        for _ in range(1000):
            connection.sendall(64 * KB * b"x")


def test_the_limit_on_headers_holds_for_each_request_of_a_connection(shared):
    with httpx.Client(trust_env=False, timeout=60) as http:
        assert {http.get(f"{shared.url}/healthz", headers={"X": 60 * KB * "x"}).status_code for _ in "123"} == {200}
    with connect(shared) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX: ".ljust(64 * KB + 1, b"x"))
        assert connection.recv(100).startswith(b"HTTP/1.1 431")


@pytest.mark.parametrize(
    "notes",
    [b"NaN", b"-Infinity", b"1e999", b"9223372036854775808", 5000 * b"9", 40 * b"[" + 40 * b"]", 100_000 * b"["],
    ids=lambda notes: notes[:12].decode(),
)
def test_json_that_could_not_be_stored_or_read_back_is_refused(shared, notes):
    token = token_of(shared)
    shared.ask(token, "PUT", "/v1/drafts/odd", {})
    shared.ask(token, "POST", "/v1/drafts/odd/tasks", [chunk(1)])
    body = b'{"size": 1, "notes": {"a": %s}}' % notes
    for encoded in (body, body.decode().encode("utf-16")):
        assert shared.send(Call("POST", "/v1/drafts/odd/publication", encoded), token).status_code == 400


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.text('"\\[]{}a'), st.sampled_from([bodies.MAX_NESTING, bodies.MAX_NESTING + 1]))
def test_brackets_and_quotes_in_text_do_not_count_as_nesting(text, depth):
    value = text
    for level in range(depth):
        value = [text, value, text] if level % 2 else {text: value}
    with pytest.raises(towline.InputError) if depth > bodies.MAX_NESTING else contextlib.nullcontext():
        assert bodies.checked_json(json.dumps(value).encode(), bodies.BodyRule(MB), numbers=True)


def test_a_file_name_that_is_not_utf8_is_kept_and_other_text_is_escaped(shared):
    token = token_of(shared)
    number = shared.ask(token, "PUT", "/v1/drafts/names", {"name": "caf\udce9 é"})
    shared.ask(token, "POST", "/v1/drafts/names/tasks", [chunk(1)])
    shared.ask(token, "POST", "/v1/drafts/names/publication", {"size": 1, "notes": {"protected": ["caf\udce9"]}})
    assert shared.ask(token, "GET", f"/v1/bundles/{number}")["name"] == "caf\\udce9 é"
    assert shared.ask(token, "GET", f"/v1/bundles/{number}/notes")["protected"] == ["caf\udce9"]


def test_a_body_that_stalls_is_given_up(shared, monkeypatch):
    monkeypatch.setattr(bodies, "_STALLED_SECONDS", 0.01)
    call = Call("PUT", "/v1/drafts/slow", in_pieces(b"{", then=asyncio.Event().wait))
    assert shared.send(call, token_of(shared)).status_code == 408


def test_a_body_that_is_held_back_until_its_token_is_revoked_does_nothing(shared, monkeypatch):
    monkeypatch.setattr("towline_broker.routes.gate._TRUSTED_SECONDS", 0.0)
    token, own = token_of(shared, "carol"), tokens.c.user_id == shared.user("carol").user_id
    body = in_pieces(b"{}", then=lambda: shared.store.run(end_tokens, own, "was revoked"))
    assert shared.send(Call("PUT", "/v1/drafts/late", body), token).status_code == 401


def test_one_user_cannot_fill_the_memory_with_unfinished_bodies(strict):
    bob, eve = token_of(strict), token_of(strict, "eve")

    async def crowd():
        arrived, finish = asyncio.Semaphore(0), asyncio.Event()

        async def pause():
            arrived.release()
            await finish.wait()

        def send(token, then=None):
            return strict.sending(Call("POST", "/v1/drafts/none/tasks", in_pieces(b"[]", then=then)), token)

        held = [asyncio.create_task(send(eve, pause)) for _ in range(8)]
        for _ in held:
            await arrived.acquire()
        meanwhile = [await send(eve), await send(bob)]
        finish.set()
        await asyncio.gather(*held)
        return [reply.status_code for reply in (*meanwhile, await send(eve))]

    assert strict.wait(crowd()) == [429, 404, 404]


def test_all_of_a_users_tokens_share_one_rate_and_others_do_not_feel_it(strict, clock):
    first, second, alice = token_of(strict), token_of(strict), token_of(strict, "alice")
    pilots_token = strict.ask(first, "POST", "/v1/pilot-tokens", {})
    assert statuses(strict, ME, second, BURST) == {200: BURST - 1, 429: 1}
    refused, jobs = jobs_during(strict, lambda: strict.send(ME, first))
    assert (refused.status_code, refused.headers["Retry-After"], jobs) == (429, "1", 0)
    assert "too many requests from bob" in refused.json()["cause"]
    assert strict.send(ME, alice).status_code == 200
    assert statuses(strict, Call("GET", "/v1/pilot/zipapp"), pilots_token, 5 * BURST) == {200: 5 * BURST}
    clock.now += 1
    assert statuses(strict, ME, first, RATE + 1) == {200: RATE, 429: 1}


def test_guessing_costs_the_store_little_and_locks_nobody_out(tmp_path, clock, monkeypatch):
    monkeypatch.setattr("towline_broker.routes.callers._BAD_TOKENS_PER_SECOND", 1.0)
    with contextlib.closing(Application(tmp_path)) as broker:
        shown = [*(f"guess-{number}" for number in range(200)), None, token_of(broker)]

        async def flood():
            return [each.status_code for each in await asyncio.gather(*(broker.sending(ME, each) for each in shown))]

        (*guesses, nobody, newcomer), jobs = jobs_during(broker, lambda: broker.wait(flood()))
        assert (Counter(guesses), nobody, newcomer, jobs < 20) == ({401: 10, 429: 190}, 401, 200, True)
        with pytest.raises(towline.AccessError, match="does not know this token"):
            Api(Login(broker.url, "guess")).get("me")


def test_a_client_backs_off_and_then_gets_through(strict, clock):
    api = Api(Login(strict.url, token_of(strict)))
    assert {api.get("me")["user"] for _ in range(BURST + 5)} == {"bob"}
    assert clock.pauses and min(clock.pauses) >= 1


def test_a_client_that_is_never_let_in_says_why(strict, clock):
    api = Api(Login(strict.url, token_of(strict)), timeout=30)
    statuses(strict, ME, api.login.token, BURST)
    clock.sleep = lambda seconds: (Clock.sleep(clock, seconds), statuses(strict, ME, api.login.token, 2 * RATE))
    with pytest.raises(towline.TowlineError, match="--max-request-rate"):
        api.get("me")


def test_a_pilot_that_meets_a_limit_pauses_and_loses_nothing(strict, clock, tmp_path):
    bundle, output = strict.submit(user="bob"), bytes(40 * KB)
    token = strict.ask(token_of(strict), "POST", "/v1/pilot-tokens", {})
    pilot = strict.pilot(token=token).end_all(stdout={"digest": digest(output), "size": len(output)})
    (tmp_path / "token").write_text(token)
    connection = Connection(
        Ways(parse_options(["--url", strict.url, "--token-file", str(tmp_path / "token")])), token, pilot.name
    )

    def use_up_the_rate():
        while strict.send(Call("GET", "/v1/pilot/zipapp"), token).status_code == 200:
            pass

    with contextlib.closing(connection):
        use_up_the_rate()
        ride_out(
            lambda: connection.upload((bundle, 0, 1), digest(output), io.BytesIO(output), len(output)), lambda: True
        )
        use_up_the_rate()
        with pytest.raises(BusyError, match="bob's pilots"):
            connection.sync(pilot.request(), 60)
        with pytest.raises(BusyError, match="larger than"):
            connection.report_failure(2 * MB * "x", 60)
        connection.sync(pilot.request(), 60)
    assert (strict.states(bundle), sum(pause >= 1 for pause in clock.pauses)) == ({"done": 1}, 2)


@pytest.mark.parametrize(
    "option", ["--max-request-rate=0", "--max-request-rate=nan", "--max-request-size=1MB", "--max-request-size=big"]
)
def test_a_limit_that_nobody_could_work_with_is_refused(option, tmp_path):
    result = CliRunner().invoke(command_line, ["broker", "--port=0", option], env={"TOWLINE_HOME": str(tmp_path)})
    assert isinstance(result.exception, towline.InputError) and option.partition("=")[0] in result.exception.cause


def test_a_known_pilots_sync_takes_one_job_which_sees_a_revocation(shared):
    token = shared.ask(token_of(shared), "POST", "/v1/pilot-tokens", {})
    pilot = shared.pilot(token=token)

    def sync():
        return shared.send(Call("POST", "/v1/pilot/sync", pilot.request()), token).status_code

    assert (sync(), jobs_during(shared, sync)) == (200, (200, 1))
    shared.do(end_tokens, tokens.c.id == pilot.caller.token_id, "was revoked")
    assert (sync(), shared.send(Call("POST", "/v1/pilot/wake", {"pilot": pilot.name}), token).status_code) == (401, 401)
