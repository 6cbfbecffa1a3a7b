"""No request gets a 500, nor leaves anything that fails a later one. `tests/fuzz/api.py` is the long form."""

import random

import pytest

from support.access import RULES
from support.api_fuzzing import Fuzzer
from support.application import Call, no_parking
from support.world import World, chunk


@pytest.fixture(scope="module")
def fuzzer(tmp_path_factory, module_store_url):
    with no_parking():
        world = World(tmp_path_factory.mktemp("world"), module_store_url)
        yield Fuzzer(world)
        world.close()


def test_the_document_is_valid_and_has_every_route(fuzzer):
    fuzzer.schema.validate()
    assert set(fuzzer.routes) == {route for route in RULES if not route.startswith(("HEAD", "GET /openapi.json"))}


@pytest.mark.thorough
def test_what_schemathesis_makes_of_the_document(fuzzer):
    fuzzer.statuses.clear()
    for route in fuzzer.routes:
        fuzzer.generate(route, examples=2, goes_on=False)
    assert fuzzer.statuses[200] > len(fuzzer.routes) / 2 and fuzzer.statuses[400]


def test_good_requests_with_one_value_spoilt(fuzzer):
    chance = random.Random(0)
    fuzzer.statuses.clear()
    for name, (who, call, _) in fuzzer.samples.items():
        if name not in RULES:
            assert fuzzer.attempt(who, call, goes_on=False) == 200, name
        for who, call in fuzzer.spoilings(name):
            if chance.random() < 0.002:
                fuzzer.attempt(who, call)
    assert fuzzer.statuses[400] > 20


@pytest.mark.parametrize(
    ("section", "value"),
    [
        ("command", {"args": [{"$": 5}]}),
        ("command", {"args": [{"$": [1]}]}),
        ("command", {"args": [{"*": 0}]}),
        ("command", {"vacate_time": {"=": 0}}),
        ("command", {"checkpointing": {"exit_code": [{"=": 0}]}}),
        ("command", {"=": 0}),
        ("needs", {"attributes": {"Unread": [{"=": 0}]}}),
        ("delivery", {"stdout": {"$": [1.5]}}),
    ],
    ids=str,
)
def test_a_template_that_would_end_a_shared_pilot_is_refused(fuzzer, section, value):
    bad = chunk(2, first=2)
    bad["template"][section] = value
    assert fuzzer.attempt("owner", Call("POST", "/v1/drafts/open/tasks", [bad])) == 400


def test_later_rows_must_fit_their_parts_template_too(fuzzer):
    assert (
        fuzzer.attempt("owner", Call("POST", "/v1/drafts/open/tasks", [{"first": 2, "size": 1, "rows": [[]]}])) == 400
    )


def test_a_reason_that_is_not_utf8_fails_no_sync(fuzzer):
    held = chunk(2, first=2, policy={"on_exit_hold": "true", "on_exit_hold_reason": '"caf\udce9"'})
    assert fuzzer.attempt("owner", Call("POST", "/v1/drafts/open/tasks", [held])) == 200
