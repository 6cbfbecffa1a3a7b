"""A small submission takes one request, and is as safe as one that takes many."""

import base64
from pathlib import Path

import pytest

from support.application import Call
from support.world import SMALL, chunk, digest
from towline import TowlineWarning
from towline._api import Api
from towline_broker.store import tables

ROUTE = "/v1/drafts/small/whole"


@pytest.fixture
def changes(monkeypatch):
    """The last word of each route to which the client sends something."""
    words, call = [], Api.call

    def noting(api, method, route, *args, **query):
        words.extend([route.rpartition("/")[2]] if method != "GET" else [])
        return call(api, method, route, *args, **query)

    monkeypatch.setattr(Api, "call", noting)
    return words


def test_one_request_brings_the_tasks_and_their_script(served, changes):
    pilot = served.pilot(cpus=2)
    Path("sim").write_bytes(b"#!/bin/sh\n")
    bundle = served.client.submit(["./sim"], count=2, name="caf\udce9")
    assert changes == ["whole"] and bundle.status().name == "caf\\udce9"
    assert served.rows(tables.blobs.select())[0].digest == digest(b"#!/bin/sh\n")
    pilot.sync()
    pilot.end_all().sync()
    assert bundle.wait().states == {"done": 2}


def test_one_that_nothing_can_run_is_published_only_by_a_further_step(served, changes):
    with pytest.warns(TowlineWarning, match="nothing can run 1 task"):
        bundle = served.client.submit(["/bin/true"])
    assert changes == ["whole", "publication"] and bundle.status().states == {"queued": 1}


def test_a_repeat_submits_nothing_more(served):
    served.pilot()
    first, again = (served.ask(served.token, "POST", ROUTE, {"chunks": [chunk(2)]}) for _ in range(2))
    assert first == again and not first["misfits"]
    assert len(served.rows(tables.bundles.select())) == 1 and served.states(first["bundle"]) == {"queued": 2}


@pytest.mark.parametrize(
    "wrong",
    [
        {"chunks": [chunk(2, first=1)]},
        {"chunks": [chunk(10_000), chunk(1, first=10_000)]},
        {"chunks": [chunk(2)], "contents": {digest(SMALL): base64.b64encode(b"other content").decode()}},
    ],
)
def test_a_refused_one_leaves_nothing(served, wrong):
    served.pilot()
    assert served.send(Call("POST", ROUTE, wrong), served.token).status_code == 400
    assert not served.rows(tables.bundles.select())
