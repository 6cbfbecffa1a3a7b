"""Every route of the application, tried by everyone who must not get through it, and by someone who must."""

import asyncio
import base64
from typing import get_args

import pytest

from support.access import ANYONE, RULES, call_for
from support.application import Call, no_parking
from support.world import INPUT, OUTPUT, PRIVATE, SMALL, World, chunk, digest, inline, site_file
from towline_broker.routes.bodies import BodyRules
from towline_broker.usage.report import By
from towline_core.dag.sketch import MOST_BOXES

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


@pytest.fixture(scope="module")
def built(tmp_path_factory, module_store_url):
    with no_parking():
        world = World(tmp_path_factory.mktemp("world"), module_store_url)
        yield world
        world.close()


@pytest.fixture
def world(built):
    built.put_back()
    return built


def leaks(world, call, reply, shows, *, knows_name=False):
    """What the reply holds of Roberta's, beyond what the request itself said."""
    private = [PRIVATE.encode(), b"roberta", base64.b64encode(SMALL), *map(str.encode, world.tokens.values()), shows]
    known = repr(call).encode() + (b"roberta" if knows_name else b"")
    said = reply.content + repr(reply.headers).encode()
    return [each for each in private if each and each in said and each not in known]


def test_every_route_has_a_rule(built):
    assert built.routes() == RULES.keys(), "say in tests/support/access.py who may use each route"


def test_every_body_limit_has_a_route(built):
    assert all(any(map(pattern.fullmatch, built.routes())) for pattern in BodyRules(0).by_pattern)


@pytest.mark.parametrize("route", [route for route, rule in RULES.items() if rule.audience != ANYONE])
def test_only_the_rightful_get_through(world, route):
    (audience, _, shows), call, before = RULES[route], call_for(route, world), world.contents()
    for who, token in world.unwelcome.items():
        reply = world.send(call, token)
        assert (reply.status_code, leaks(world, call, reply, shows, knows_name=who in ("expired", "revoked"))) == (
            401,
            [],
        ), who
    for who in world.tokens.keys() - {audience.rightful, *audience.as_rightful, *audience.for_their_own}:
        reply = world.send(call, world.tokens[who])
        assert reply.status_code in (403, 404), (who, reply.text)
        assert who in ("admin", "owner") or not leaks(world, call, reply, shows), (who, reply.text)
    assert world.contents() ^ before == set()

    for who in audience.for_their_own:
        untouched = world.robertas & world.contents()
        reply = world.send(call, world.tokens[who])
        assert reply.status_code < 500 and not leaks(world, call, reply, shows), (who, reply.text)
        changed = untouched - world.contents()
        # What her other agent may end is its own token, and its own site.
        assert not changed or (who == "owner's other site" and "cluster" not in str(changed)), who
    reply = world.send(call, world.tokens[audience.rightful])
    status = 400 if world.store.is_shared and route == "POST /v1/snapshots" else 200  # it copies a SQLite file
    assert (reply.status_code, shows in reply.content) == (status, True), reply.text


def test_the_open_routes_tell_nothing(world):
    for route in (route for route, rule in RULES.items() if rule.audience == ANYONE):
        call = call_for(route, world)
        reply = world.send(call, None)
        assert (reply.status_code, leaks(world, call, reply, b"")) == (200, []), route
    assert world.send(Call("GET", "/healthz"), None).json() == {"status": "ok"}


@pytest.mark.parametrize("rest", ["v1/me", "%2e%2e/v1/me", "%2e%2e/pace.py", "/etc/passwd", "pages", ""])
def test_nothing_else_is_reached_through_the_dashboards_files(world, rest):
    assert world.send(Call("GET", f"/static/{rest}"), None).status_code == 404


def test_other_methods_and_spellings_of_a_path_open_nothing(world):
    before, tried = world.contents(), {route.split()[1]: call_for(route, world) for route in RULES}
    del tried["/healthz"], tried["/"], tried["/static/{name}"]
    for path, call in tried.items():
        others = [Call(method, call.path) for method in METHODS if f"{method} {path}" not in RULES]
        detours = [Call(call.method, f"{start}/%2e%2e/%2e%2e{call.path}") for start in ("/healthz/x", "/v1/pilot")]
        for each in (*others, *detours):
            assert world.send(each, None).status_code == 401, each
        for each in (*others, detours[1]):
            token = world.tokens["other user's pilot" if each.path.startswith("/v1/pilot/") else "other user"]
            assert world.send(each, token).status_code in (403, 404, 405), each
    assert world.contents() == before


@pytest.mark.parametrize("who", ["owner's other pilot", "other user's pilot"])
@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_a_pilot_under_its_own_name_gets_no_file_of_a_task_that_it_does_not_hold(world, who, method):
    before, name = world.contents(), world.pilots[who].name
    call = Call(method, f"/v1/pilot/{name}/tasks/{world.running}/0/blobs/{digest(INPUT)}", INPUT)
    assert (world.send(call, world.tokens[who]).status_code, world.contents()) == (403, before)


@pytest.mark.parametrize("who", ["owner's other pilot", "other user's pilot"])
def test_a_pilot_under_its_own_name_cannot_end_a_task_that_it_does_not_hold(world, who):
    forged = [{"grant": (world.running, 0, 1), "outcome": "exited", "exit_code": 0, "stdout": inline(b"forged")}]
    world.ask(world.tokens[who], "POST", "/v1/pilot/sync", {**world.next_syncs[who], "ended": forged})
    assert world.states(world.running) == {"running": 2, "queued": 1}


def test_knowing_a_digest_grants_nothing(world):
    mallory, pilot = world.tokens["other user"], world.pilots["other user's pilot"].name
    for content in (INPUT, OUTPUT):
        through_pilot = Call("GET", f"/v1/pilot/{pilot}/tasks/{world.mallorys}/0/blobs/{digest(content)}")
        assert world.send(through_pilot, world.tokens["other user's pilot"]).status_code == 404
        assert (
            world.send(Call("GET", f"/v1/bundles/{world.mallorys}/blobs/{digest(content)}"), mallory).status_code == 404
        )
    world.ask(mallory, "PUT", "/v1/drafts/probe", {})
    assert world.ask(mallory, "POST", "/v1/drafts/probe/inputs", [digest(INPUT)]) == [digest(INPUT)]


@pytest.mark.parametrize("path", ["audit", "tokens"])
def test_a_listing_cannot_be_turned_on_another_user(world, path):
    call = Call("GET", f"/v1/{path}", query={"user": "roberta"})
    assert world.ask(world.tokens["admin"], *call)
    assert world.send(call, world.tokens["other user"]).status_code == 403


@pytest.mark.parametrize("by", get_args(By))
def test_no_grouping_of_usage_shows_anothers(world, by):
    call = Call("GET", "/v1/usage/report", query={"by": by})
    reply = world.send(call, world.tokens["other user"])
    assert (reply.status_code, leaks(world, call, reply, b"cluster")) == (200, [])


def test_a_body_cannot_name_what_is_anothers(world):
    mallory = world.tokens["other user"]
    world.ask(mallory, "PUT", "/v1/drafts/probe", {})
    before = world.contents()
    for call in (
        Call("POST", "/v1/drafts/probe/publication", {"size": 3, "revises": world.running}),
        Call("PUT", f"/v1/runs/{world.mallorys}", [world.site_id]),
        Call("POST", "/v1/site-tests", {"site": "roberta/cluster"}),
        Call("POST", "/v1/site-tests", {"site": site_file("driven")}),
        Call("POST", "/v1/revocations", {"user": "roberta"}),
    ):
        assert world.send(call, mallory).status_code in (403, 404), call
    receipt = {"events": list(range(100)), "blobs": [[0, 1, digest(OUTPUT)]]}
    world.ask(mallory, "POST", f"/v1/bundles/{world.mallorys}/deliveries", receipt)
    assert world.robertas & before <= world.contents()


def test_a_code_signs_in_once_and_soon_at_any_broker(world):
    trade, code = Call("POST", "/v1/dashboard/session"), world.tokens["owner's code"]
    late = world.ask(world.tokens["owner"], "POST", "/v1/dashboard/codes")["code"]
    world.now += 299

    async def race():
        return await asyncio.gather(*(world.sending(trade, code) for _ in range(5)))

    # The world's present broker is not the one that issued this code.
    assert sorted(reply.status_code for reply in world.wait(race())) == [200, 401, 401, 401, 401]
    world.now += 1
    assert world.send(trade, late).status_code == 401


@pytest.mark.parametrize("how", ["expired", "signed out", "revoked", "revoked with its maker"])
def test_the_dashboards_token_is_listed_and_ends_like_any_other(world, how):
    token, look = world.tokens["owner's dashboard"], Call("GET", "/v1/dashboard/pool")
    (listed,) = (each for each in world.ask(world.tokens["owner"], "GET", "/v1/tokens") if each["name"] == "dashboard")
    world.now += 12 * 3600 - 1
    assert world.send(look, token).status_code == 200
    if how == "expired":
        world.now += 1
    elif how == "signed out":
        world.ask(token, "DELETE", "/v1/dashboard/session")
    else:
        revoked = listed["id"] if how == "revoked" else world.token_id
        world.ask(world.tokens["admin"], "POST", "/v1/revocations", {"token": revoked})
    assert world.send(look, token).status_code == 401


def test_a_limited_token_is_worthless_under_another_prefix(world):
    for who in ("owner's code", "owner's dashboard"):
        assert world.send(Call("GET", "/v1/me"), "tl_" + world.tokens[who][4:]).status_code == 401


def test_a_graph_is_bounded_and_shows_no_draft(world):
    owner = world.tokens["owner"]
    for key in (*map(str, range(MOST_BOXES + 1)), "empty"):
        world.ask(owner, "PUT", f"/v1/drafts/{key}", {})
        world.ask(owner, "PUT", f"/v1/drafts/{key}/parents", [{"bundle": world.pair}])
        if key != "empty":
            world.ask(owner, "POST", f"/v1/drafts/{key}/tasks", [chunk(1)])
            last = world.ask(owner, "POST", f"/v1/drafts/{key}/publication", {"size": 1})
    graph = world.ask(owner, "GET", f"/v1/dashboard/bundles/{last}")["graph"]
    first, *children = graph["boxes"]
    assert (first["bundle"], children[-1]["bundle"], graph["is_cut"]) == (world.pair, last, True)
    assert [(box["after"], box["states"]) for box in children] == [([0], {"waiting": 1})] * (MOST_BOXES - 1)
