"""What `top` asks the broker. The number of requests is the same for a pool of any size."""

import time
from dataclasses import asdict
from typing import Any

from towline._api import Api
from towline._status import status_from

Picture = dict[str, Any]  # as `top --json` prints it

_LATEST_BUNDLES = 50
_EXPLAINED_BUNDLES = 5
_UNFINISHED = ("waiting", "queued", "running", "held")


def look(api: Api) -> Picture:
    page = api.get("bundles", limit=_LATEST_BUNDLES, finish=_EXPLAINED_BUNDLES)
    nodes = {each["bundle"]: each.get("nodes") for each in page}
    latest = sorted(map(status_from, page), key=lambda status: status.ended)
    pool = api.get("dashboard/pool")
    listed = sum(status.states.get(state, 0) for status in latest for state in _UNFINISHED)
    older = max(0, sum(pool["states"].values()) - listed) if len(latest) == _LATEST_BUNDLES else 0
    bundles = [
        asdict(status) | {"nodes": nodes[status.bundle], "ended": status.ended, "time_left": None, "why": None}
        for status in latest
    ]
    for bundle in bundles[:_EXPLAINED_BUNDLES]:
        if not bundle["ended"]:
            bundle |= _outlook(api, bundle)
    return {
        **{key: pool[key] for key in ("pilots", "states", "rate")},
        "sites": _sites(api.get("sites"), pool["sites"]),
        "bundles": bundles,
        "older_tasks": older,
    }


def _sites(registered: list[dict[str, Any]], cores: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Pilots that were started by hand have cores, but no site that is registered."""
    sites = {
        each["name"]: {key: each[key] for key in ("state", "allocations", "last_error")} | {"cpus": 0, "busy_cpus": 0}
        for each in registered
    }
    for each in cores:
        site = sites.setdefault(each["site"], {"state": None, "allocations": {}, "last_error": None})
        site |= {"cpus": each["cpus"], "busy_cpus": each["busy_cpus"]}
    return [{"name": name, **site} for name, site in sorted(sites.items())]


def _outlook(api: Api, bundle: dict[str, Any]) -> dict[str, Any]:
    """When it will finish, or else why nothing of it runs."""
    if finish := bundle["finish"]:
        return {"time_left": max(0.0, finish - time.time())}
    if "running" in bundle["states"]:
        return {}
    reasons = api.get(f"bundles/{bundle['bundle']}/why")
    return {"why": next((each["message"] for each in reasons if each["kind"] not in ("failed", "cancelled")), None)}
