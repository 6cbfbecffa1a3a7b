"""What only the dashboard's pages read, and the sketch that a DAG's driver sends for them."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body
from starlette.responses import Response

from towline_broker.dashboard import graphs
from towline_broker.dashboard.allocations import ended_allocations
from towline_broker.dashboard.overview import overview
from towline_broker.dashboard.pace import pace
from towline_broker.dashboard.task_rows import task_page
from towline_broker.dashboard.task_story import task_story
from towline_broker.energy.listing import bundle_energy
from towline_broker.finish.estimate import with_finish
from towline_broker.routes.base import Json, Number, TheBroker, User
from towline_broker.routes.bundles import Count
from towline_broker.sites.management import find_site
from towline_broker.store.usage_tables import DAY, QUARTER_HOUR
from towline_broker.store.writer import Tx
from towline_broker.tasks.listing import find_bundle, find_own_bundle, status, task_range
from towline_broker.usage.timeline import timeline
from towline_core.dag.sketch import MOST_BOXES
from towline_core.lifecycle import State

router = APIRouter(prefix="/v1/dashboard", tags=["dashboard"])

_SPANS = {"6h": (QUARTER_HOUR, 24), "24h": (QUARTER_HOUR, 96), "30d": (DAY, 30)}
_StateName = Literal["waiting", "queued", "running", "done", "held", "failed", "cancelled"]


@router.get("/pool")
async def pool(broker: TheBroker, caller: User) -> Response:
    """Cores by site, unfinished tasks by state, and the recent rate."""
    return Json(await broker.store.run(overview, broker, caller))


@router.get("/timeline")
async def use_over_time(broker: TheBroker, caller: User, span: Literal["6h", "24h", "30d"] = "6h") -> Response:
    """Cores in use and tasks started over time, by site."""
    return Json(await timeline(broker, caller, *_SPANS[span]))


@router.get("/bundles/{number}")
async def bundle(broker: TheBroker, caller: User, number: Number) -> Response:
    """A bundle's status, with its pace, graph, finishing time and energy."""

    def job(tx: Tx) -> dict[str, Any]:
        found = find_bundle(tx, caller, number)
        more = {"purged": bool(found.purged), "pace": pace(tx, broker, number), "graph": graphs.graph_of(tx, found)}
        return with_finish(tx, broker, status(tx, broker, found)) | more | {"usage": bundle_energy(tx, found)}

    return Json(await broker.store.run(job))


@router.put("/bundles/{number}/graph")
async def keep_sketch(
    broker: TheBroker, caller: User, number: Number, boxes: Annotated[list[graphs.Box], Body(max_length=MOST_BOXES)]
) -> None:
    """It is only shown: nothing that the broker does depends on it."""
    await broker.store.run(lambda tx: graphs.keep_sketch(tx, find_own_bundle(tx, caller, number), boxes))


@router.get("/bundles/{number}/tasks")
async def tasks(
    broker: TheBroker, caller: User, number: Number, state: _StateName | None = None, first: Count = 0
) -> Response:
    """A page of tasks from index `first`, perhaps only those in one state."""
    found = await broker.store.run(find_bundle, caller, number)
    return Json(await task_page(broker, found, State[state.upper()] if state else None, first))


@router.get("/bundles/{number}/tasks/{index}")
async def task(broker: TheBroker, caller: User, number: Number, index: Number) -> Response:
    """A task's command, attempts and history."""

    def job(tx: Tx) -> dict[str, Any]:
        found = find_bundle(tx, caller, number)
        task_range(found, index)
        about = {"name": found.name, "count": found.size, "submitted": found.touched, "purged": bool(found.purged)}
        return task_story(tx, broker, found, index) | {"bundle": about | {"is_dag": "graph" in found.notes}}

    return Json(await broker.store.run(job))


@router.get("/allocations")
async def allocations(broker: TheBroker, caller: User, site: str) -> Response:
    """The latest that have ended."""
    return Json(await broker.store.run(lambda tx: ended_allocations(tx, caller, find_site(tx, broker, caller, site))))
