"""Who may use each route, with a request that succeeds for them in the `World`. A new route needs a line here."""

import base64
from collections.abc import Callable
from typing import Any, NamedTuple

from support.application import Call
from support.world import INPUT, OUTPUT, PRIVATE, SMALL, UNSENT, World, chunk, digest, piece, site_file


class Audience(NamedTuple):
    """Each name is a key of `World.tokens`."""

    rightful: str | None
    as_rightful: tuple[str, ...] = ()  # who have the same right, and so are not tried
    for_their_own: tuple[str, ...] = ()  # who may get through, but neither see nor change what is Roberta's

    @property
    def and_dashboard(self):
        return self._replace(as_rightful=(*self.as_rightful, DASHBOARD.rightful))


_OTHER_PILOTS = ("owner's other pilot", "owner's allocation", "admin's pilot", "other user's pilot")
_OTHER_SITES = ("owner's other site", "other user's site")

ANYONE = Audience(None)
ADMIN = Audience("admin")
CODE = Audience("owner's code")
DASHBOARD = Audience("owner's dashboard")
OWNER = Audience("owner")
OWNER_OR_ADMIN = Audience("owner", ("admin",))
EACH_USER = Audience("owner", ("admin",), ("other user",))
HOLDER = Audience("holder")
EACH_PILOT = Audience("holder", (), _OTHER_PILOTS)
ALLOCATION = Audience("owner's allocation")
EACH_SITE = Audience("owner's site", (), _OTHER_SITES)


class Rule(NamedTuple):
    audience: Audience
    values: Callable[[World], dict[str, Any]] = lambda world: {}  # of the path's holes, `body` and `query`
    shows: bytes = b""  # what the rightful caller must get to see, and nobody else


def call_for(route: str, world: World, **changes: Any) -> Call:
    method, path = route.split()
    values = {"number": world.running, "index": 0, **RULES[route].values(world), **changes}
    return Call(method, path.format(**values), values.get("body"), values.get("query"))


def _given(**values):
    return lambda world: values


def _of_ended(**values):
    return lambda world: {"number": world.ended, **values}


def _of_growing(**values):
    return lambda world: {"number": world.growing, **values}


def _blob(content, **values):
    return lambda world: {"pilot": world.holder.name, "bundle": world.running, "digest": digest(content), **values}


_PRIVATE = PRIVATE.encode()
_STANDING = {"admin": False, "disabled": False}
_QUOTAS = {"max_queued": 1000, "max_stored": 10**9}
_ADDITIONS = {
    "pieces": [piece("more")],
    "inputs": {digest(SMALL): len(SMALL)},
    "contents": {digest(SMALL): base64.b64encode(SMALL).decode()},
    "protected": ["/job.sh"],
}
_WHOLE = {"name": "sweep", "chunks": [chunk(2)], "contents": _ADDITIONS["contents"], "notes": {"protected": []}}
_BUNDLE = "/v1/bundles/{number}"
_VIEW = "/v1/dashboard/bundles/{number}"
_BOX = {"title": "A", "states": {"failed": 1}, "after": [], "trouble": "exit code 1", "task": 0}
_PILOTS_BLOB = "/v1/pilot/{pilot}/tasks/{bundle}/{index}/blobs/{digest}"
_UPSTREAM = "/v1/pilot/{pilot}/tasks/{bundle}/{index}/upstream/{parent}"

RULES = {
    "GET /healthz": Rule(ANYONE),
    "GET /metrics": Rule(Audience("admin", ("admin's scraper",)), shows=b"towline_pool_tasks"),
    "GET /openapi.json": Rule(EACH_USER),
    "HEAD /openapi.json": Rule(EACH_USER),
    # Pilots
    "POST /v1/pilot/sync": Rule(HOLDER, lambda world: {"body": world.next_syncs["holder"]}, _PRIVATE),
    "POST /v1/pilot/wake": Rule(EACH_PILOT, lambda world: {"body": {"pilot": world.holder.name}}, b"false"),
    "POST /v1/pilot/failure": Rule(ALLOCATION, _given(body={"output": "no Python"})),
    "GET /v1/pilot/zipapp": Rule(EACH_PILOT),
    "HEAD /v1/pilot/zipapp": Rule(EACH_PILOT),
    f"GET {_PILOTS_BLOB}": Rule(HOLDER, _blob(INPUT), _PRIVATE),
    f"HEAD {_PILOTS_BLOB}": Rule(HOLDER, _blob(INPUT)),
    f"PUT {_PILOTS_BLOB}": Rule(HOLDER, _blob(UNSENT, body=UNSENT)),
    f"GET {_PILOTS_BLOB}/progress": Rule(HOLDER, _blob(UNSENT)),
    f"HEAD {_PILOTS_BLOB}/progress": Rule(HOLDER, _blob(UNSENT)),
    f"GET {_UPSTREAM}": Rule(HOLDER, _blob(INPUT, parent=1, query={"first": 0})),
    f"HEAD {_UPSTREAM}": Rule(HOLDER, _blob(INPUT, parent=1)),
    # Site agents
    "GET /v1/agent/gate": Rule(EACH_SITE),
    "GET /v1/agent/call": Rule(EACH_SITE, shows=_PRIVATE),
    "POST /v1/agent/answer": Rule(EACH_SITE, lambda world: {"body": {"id": world.call_id, "result": "its log"}}),
    "PUT /v1/agent/forecast": Rule(EACH_SITE, _given(body={"forecast": {"times": [1e9], "carbon": [50]}})),
    "DELETE /v1/agent/token": Rule(EACH_SITE),
    # Submitting
    "PUT /v1/drafts/{key}": Rule(EACH_USER, _given(key="open", body={"name": "sweep", "run_key": 64 * "0"})),
    "POST /v1/drafts/{key}/whole": Rule(EACH_USER, _given(key="small", body=_WHOLE)),
    "DELETE /v1/drafts/{key}": Rule(OWNER, _given(key="open")),
    "POST /v1/drafts/{key}/tasks": Rule(OWNER, _given(key="open", body=[chunk(2, first=2)])),
    "POST /v1/drafts/{key}/inputs": Rule(OWNER, _given(key="open", body=[digest(INPUT)])),
    "GET /v1/drafts/{key}/misfits": Rule(OWNER, _given(key="open")),
    "POST /v1/drafts/{key}/publication": Rule(OWNER, _given(key="open", body={"size": 2, "notes": {"protected": []}})),
    "PUT /v1/blobs/{digest}": Rule(EACH_USER, _given(digest=digest(UNSENT), body=UNSENT)),
    "GET /v1/blobs/{digest}/progress": Rule(EACH_USER, _given(digest=digest(UNSENT))),
    "POST /v1/blobs": Rule(EACH_USER, _given(body={digest(SMALL): base64.b64encode(SMALL).decode()})),
    "PUT /v1/drafts/{key}/parents": Rule(
        OWNER, lambda world: {"key": "empty", "body": [{"bundle": world.ended, "each": True, "takes_outputs": True}]}
    ),
    "POST /v1/drafts/{key}/opening": Rule(OWNER, _given(key="empty", body={"notes": {"protected": []}})),
    f"PUT {_BUNDLE}/intake": Rule(OWNER, _of_growing(body="closed")),
    f"POST {_BUNDLE}/additions": Rule(OWNER, _of_growing(body=_ADDITIONS)),
    f"GET {_BUNDLE}/additions": Rule(OWNER_OR_ADMIN, _of_growing(), _PRIVATE),
    f"POST {_BUNDLE}/withdrawals": Rule(OWNER, _of_growing(body=[0])),
    # Bundles
    f"GET {_BUNDLE}/running": Rule(OWNER_OR_ADMIN),
    f"GET {_BUNDLE}/tasks/{{index}}/checkpoint": Rule(OWNER),
    f"GET {_BUNDLE}/endings": Rule(OWNER_OR_ADMIN, _of_ended(), _PRIVATE),
    "GET /v1/bundles": Rule(EACH_USER.and_dashboard, shows=_PRIVATE),
    f"GET {_BUNDLE}": Rule(OWNER_OR_ADMIN, shows=_PRIVATE),
    f"GET {_BUNDLE}/notes": Rule(OWNER, shows=_PRIVATE),
    f"GET {_BUNDLE}/tasks": Rule(OWNER_OR_ADMIN, shows=_PRIVATE),
    f"GET {_BUNDLE}/tasks/{{index}}/streams": Rule(OWNER_OR_ADMIN.and_dashboard, _of_ended(), _PRIVATE),
    f"GET {_BUNDLE}/tasks/{{index}}/live": Rule(OWNER_OR_ADMIN.and_dashboard, _given(query={"attempt": 1})),
    f"GET {_BUNDLE}/tasks/{{index}}/attempts": Rule(OWNER_OR_ADMIN, shows=_PRIVATE),
    f"DELETE {_BUNDLE}/checkpoints": Rule(OWNER_OR_ADMIN),
    f"GET {_BUNDLE}/why": Rule(OWNER_OR_ADMIN.and_dashboard),
    f"GET {_BUNDLE}/advice": Rule(OWNER_OR_ADMIN.and_dashboard, _of_ended()),
    f"POST {_BUNDLE}/actions/{{action}}": Rule(OWNER_OR_ADMIN.and_dashboard, _given(action="cancel")),
    f"PATCH {_BUNDLE}/needs": Rule(OWNER_OR_ADMIN, _given(body={"priority": 5, "max_runtime": 60, "policy": {}})),
    f"GET {_BUNDLE}/deliveries": Rule(OWNER, _of_ended(), _PRIVATE),
    f"POST {_BUNDLE}/deliveries": Rule(OWNER, _of_ended(body={"events": [1, 2], "blobs": [[0, 1, digest(OUTPUT)]]})),
    f"GET {_BUNDLE}/blobs/{{digest}}": Rule(OWNER_OR_ADMIN.and_dashboard, _of_ended(digest=digest(OUTPUT)), _PRIVATE),
    "POST /v1/purges": Rule(OWNER_OR_ADMIN, lambda world: {"body": {"bundles": [world.ended], "force": True}}),
    "PUT /v1/runs/{number}": Rule(OWNER, lambda world: {"body": [world.site_id]}),
    "DELETE /v1/runs/{number}": Rule(OWNER),
    "POST /v1/runs/{number}/conclusion": Rule(OWNER, _of_ended()),
    # Sites
    "POST /v1/sites": Rule(ADMIN, _given(body=site_file("new"))),
    "POST /v1/site-agents": Rule(EACH_USER, _given(body={"site": site_file("cluster"), "sudo_rule": "none"})),
    "GET /v1/sites": Rule(EACH_USER.and_dashboard, shows=b"annexe"),
    "GET /v1/sites/{name}": Rule(OWNER_OR_ADMIN.and_dashboard, _given(name="roberta/cluster"), _PRIVATE),
    "PATCH /v1/sites/{name}": Rule(OWNER_OR_ADMIN, _given(name="cluster", body={"mode": "draining", "within": 60})),
    "DELETE /v1/sites/{name}": Rule(OWNER_OR_ADMIN, _given(name="cluster")),
    "PUT /v1/forecasts/{site_id}": Rule(OWNER, lambda world: {"site_id": world.site_id, "body": {"problem": "gone"}}),
    "GET /v1/forecasts/{site_id}": Rule(OWNER, lambda world: {"site_id": world.site_id}, b"grid.csv"),
    "POST /v1/site-tests": Rule(OWNER_OR_ADMIN, _given(body={"site": "annexe"})),
    "GET /v1/site-tests/{tag}": Rule(OWNER_OR_ADMIN, lambda world: {"tag": world.test_tag}, _PRIVATE),
    "DELETE /v1/site-tests/{tag}": Rule(OWNER_OR_ADMIN, lambda world: {"tag": world.test_tag}),
    # The pool
    "GET /v1/me": Rule(EACH_USER, shows=b"roberta"),
    "GET /v1/pilots": Rule(EACH_USER.and_dashboard, shows=_PRIVATE),
    "POST /v1/pilot-tokens": Rule(EACH_USER, _given(body={"users": ["roberta"], "trusted": True})),
    f"GET {_BUNDLE}/usage": Rule(OWNER_OR_ADMIN),
    "GET /v1/usage": Rule(EACH_USER.and_dashboard, shows=b"roberta"),
    "GET /v1/usage/report": Rule(EACH_USER.and_dashboard, shows=b"roberta"),
    "GET /v1/limits": Rule(EACH_USER),
    "PUT /v1/limits/{name}": Rule(ADMIN, _given(name="licence", body={"amount": 2})),
    "PUT /v1/groups/{name}": Rule(ADMIN, _given(name="physics", body={"weight": 2})),
    # The dashboard
    "GET /": Rule(ANYONE),
    "HEAD /": Rule(ANYONE),
    "GET /static/{name}": Rule(ANYONE, _given(name="main.js")),
    "HEAD /static/{name}": Rule(ANYONE, _given(name="main.js")),
    "POST /v1/dashboard/codes": Rule(EACH_USER),
    "POST /v1/dashboard/session": Rule(CODE),
    "GET /v1/dashboard/session": Rule(EACH_USER.and_dashboard, shows=b"roberta"),
    "DELETE /v1/dashboard/session": Rule(DASHBOARD),
    "GET /v1/dashboard/pool": Rule(EACH_USER.and_dashboard),
    "GET /v1/dashboard/timeline": Rule(EACH_USER.and_dashboard),
    "GET /v1/dashboard/allocations": Rule(OWNER_OR_ADMIN.and_dashboard, _given(query={"site": "roberta/cluster"})),
    f"GET {_VIEW}": Rule(OWNER_OR_ADMIN.and_dashboard, shows=_PRIVATE),
    f"PUT {_VIEW}/graph": Rule(OWNER, _of_growing(body=[_BOX, {**_BOX, "after": [0]}])),
    f"GET {_VIEW}/tasks": Rule(OWNER_OR_ADMIN.and_dashboard, shows=_PRIVATE),
    f"GET {_VIEW}/tasks/{{index}}": Rule(OWNER_OR_ADMIN.and_dashboard, shows=_PRIVATE),
    # Accounts
    "POST /v1/users": Rule(ADMIN, _given(body={"name": "carol", "admin": True, "group": "physics"})),
    "PATCH /v1/users/{name}": Rule(ADMIN, _given(name="roberta", body={"group": "physics", **_STANDING, **_QUOTAS})),
    "GET /v1/users": Rule(EACH_USER, shows=b"roberta"),
    "GET /v1/quotas": Rule(EACH_USER),
    "PATCH /v1/quotas": Rule(ADMIN, _given(body=_QUOTAS)),
    "GET /v1/consents": Rule(EACH_USER, shows=b"neighbour"),
    "PUT /v1/consents/{name}": Rule(EACH_USER, _given(name="neighbour")),
    "DELETE /v1/consents/{name}": Rule(EACH_USER, _given(name="neighbour")),
    "GET /v1/audit": Rule(EACH_USER, shows=b"roberta"),
    "GET /v1/tokens": Rule(EACH_USER, shows=b"roberta"),
    "POST /v1/tokens": Rule(OWNER_OR_ADMIN, _given(body={"user": "roberta", "name": "laptop", "lifetime": 60})),
    "POST /v1/tokens/{number}/rotation": Rule(OWNER_OR_ADMIN, lambda world: {"number": world.token_id, "body": {}}),
    "POST /v1/revocations": Rule(OWNER_OR_ADMIN, lambda world: {"body": {"token": world.token_id, "stolen_for": 60}}),
    "POST /v1/snapshots": Rule(ADMIN),
}
