"""Good requests with every field filled in, and the values with which the fuzzer spoils them."""

import math
from typing import Any, NamedTuple

from support.access import RULES, call_for
from support.application import Call
from support.world import OUTPUT, SMALL, chunk, digest, inline, site_file
from towline_wire.units import GB

ABSENT = object()

NUMBERS = (math.nan, math.inf, -math.inf, 1e308, 1e14, -1e14, 9e8, 5e-324, 0.5, 0, -1, 99_999, 2**31, 10**30)
WIDE_NUMBERS = (2**62 - 1, 2**63 - 1, 1 - 2**62)
TEXTS = ("", "\0", "\ud800", "\udcff", "é\x1b[2J\n", "{0.__class__}%s", "../..", 3000 * "x", "$$(", "$$([1/0])")
EXPRESSIONS = (
    *('"\udcff"', 'real("NaN")', 'real("INF")', "1e308", "-1", "9223372036854775807", "1/0", "((", 300 * "(" + "1"),
    *("{1, {2}}", "[a = a]", "Project", "undefined", "true", 'strcat("\\000", "\\377")', '$$([real("NaN")])'),
)
HOLES = ({"=": 99}, {"=": "x"}, {"=": 0}, {"*": 0}, [{"*": 1}], {"$": 5}, {"$": [99]}, {"$": [{}]}, {"$": [1.5]})
SHAPES = (None, True, [], {}, [[]], [None], {"": None}, {"\udcff": "1"}, ABSENT)


def _nested(depth):
    return [_nested(depth - 1)] if depth else []


BAD_VALUES = (*NUMBERS, *WIDE_NUMBERS, *TEXTS, *EXPRESSIONS, *HOLES, *SHAPES, _nested(20), _nested(200))

_NEEDS = {
    "cpus": 1,
    "memory": "1 + 1",
    "disk": 1024,
    "gpus": 0,
    "priority": 1,
    "max_materialize": 5,
    "max_retries": 1,
    "container": False,
    "image_kind": None,
    "assumes_shared": False,
    "own_inputs": False,
    "checkpoints": False,
    "duplicate_stragglers": False,
    "shared_paths": [],
    "schemes": [],
    "bulky": ["image"],
    "retry_memory": [GB],
    "sites": None,
    "crowd": None,
    "expected_runtime": 5,
    "outlasted": None,
    "success_exit_code": 0,
    "hold_after_failures": 20,
    "mpi_ranks": None,
    "mpi_ranks_per_node": None,
    "concurrency_limits": {"licence": 1},
    "requirements": "Cpus > 0 && Project =!= 1",
    "rank": "Memory",
    "attributes": {"Project": "2", "Seed": "3"},
    "policy": {
        "on_exit_hold": "ExitCode == 0",
        "on_exit_hold_reason": '"why"',
        "on_exit_hold_subcode": "1",
        "periodic_hold": "JobStatus == 2 && ProcId == 3",
        "periodic_hold_reason": '"why"',
        "periodic_hold_subcode": "1",
        "periodic_release": "false",
        "periodic_remove": "false",
    },
}
_SHAPE = {"cpus": 4, "walltime": 3600, "memory": GB, "gpus": 0, "nodes": 1, "queue": "short", "price": 1}
_RESERVED = {"reservation": "ours", "reservation_start": 1.6e9, "reservation_end": 1.8e9}
_SITE = {
    "shapes": [_SHAPE | _RESERVED],
    "start": "true",
    "max_allocations": 2,
    "idle_timeout": 60,
    "spread_after": 9,
    "max_spend": 100,
    "spool": "/spool",
    "shared_paths": ["/data"],
    "attributes": {"Fast": True, "Kinds": ["a"]},
}
_DESCRIPTION = {
    "host": "node",
    "account": "nobody",
    "job_id": "7",
    "orphan_timeout": 60,
    "resources": [2, GB, GB, 0],
    "walltime": 3600,
    "addresses": ["node"],
    "containers": True,
    "mpi": True,
    "images": ["sif"],
    "shared_paths": ["/data"],
    "attributes": {"OpSys": "LINUX", "HasFileTransferPluginMethods": "s3"},
    "expressions": {"Start": "true"},
    "checks": {"python": {"verdict": "ok", "detail": "3.9", "fix": ""}},
}
_RESULT = {
    "outcome": "exited",
    "age": 0.1,
    "runtime": 2.0,
    "exit_code": 1,
    "signal": 9,
    "cpu_time": 1.0,
    "peak_memory": 5,
    "peak_disk": 5,
    "rank_memory": [5],
    "missing": ["a"],
    "left_behind": ["b"],
    "stdout": inline(SMALL),
    "files": {"data": "", "size": 0},
    "more_files": [],
    "checkpoint": [inline(SMALL)],
}


class Sample(NamedTuple):
    who: str | None
    call: Call
    focus: tuple[Any, ...] = ()  # the keys that lead to the part of the body that is worth spoiling


def samples(world):
    """By name."""
    plain = {route: Sample(rule.audience.rightful, call_for(route, world)) for route, rule in RULES.items()}
    rich = chunk(2, first=2, **_NEEDS, hold=False)
    late = chunk(2, first=2) | {"rows": [["$$(Name)", 1], ["$$([ProcId])", 2]]}
    late["template"] |= {"late_values": True, "delivery": {"stdout": "$$(Name)", "log": "log"}}
    sync, grant = world.next_syncs["holder"], (world.running, 0, 1)
    news = {"glimpses": [{"id": "a", "pieces": [(0, "")]}], "cached": ["image"], "time_left": 600, "resting": None}
    saving = {"ended": [], "started": [(grant, 1.0)], "checkpoints": [{"grant": grant, "archive": inline(SMALL)}]}
    joining = {**sync, "pilot": "new", "ended": [], "inventory": {"description": _DESCRIPTION, "grants": [grant]}}

    def syncing(who, message, *focus):
        return Sample(who, Call("POST", "/v1/pilot/sync", message), focus)

    def ending(**result):
        return syncing("holder", {**sync, "ended": [{"grant": grant, **result}]}, "ended", 0)

    return plain | {
        "every need": Sample("owner", Call("POST", "/v1/drafts/open/tasks", [rich]), (0, "template", "needs")),
        "late values": Sample("owner", Call("POST", "/v1/drafts/open/tasks", [late])),
        "inputs with sizes": Sample("owner", Call("POST", "/v1/drafts/open/inputs", {digest(SMALL): len(SMALL)})),
        "every edit": Sample("owner", Call("PATCH", f"/v1/bundles/{world.running}/needs", _NEEDS)),
        "a revision": Sample("owner", Call("POST", "/v1/drafts/open/publication", {"size": 2, "revises": world.pair})),
        "a whole site": Sample("admin", Call("POST", "/v1/sites", site_file("new", **_SITE, share="trusted"))),
        "a shared pilot joins": syncing("admin's pilot", {**joining, "time_left": 600}, "inventory"),
        "an allocation joins": syncing("owner's allocation", joining, "inventory"),
        "news": syncing("holder", {**sync, **news, **saving}),
        "a failure": ending(**_RESULT),
        "an error": ending(outcome="error", error="oh", exceeded="memory", peak_memory=5, blames_node=False),
        "a bad node": ending(outcome="error", error="oh", blames_node=True),
        "a wall time": ending(outcome="walltime", runtime=9.0, stdout={"digest": digest(OUTPUT), "size": 1}),
    }
