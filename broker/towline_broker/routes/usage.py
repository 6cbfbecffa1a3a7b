"""Accounting."""

from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import Response

from towline_broker.energy.listing import task_usage
from towline_broker.routes.base import Json, Number, TheBroker, User
from towline_broker.routes.bundles import Count
from towline_broker.tasks.listing import find_bundle
from towline_broker.usage.report import By, report
from towline_broker.usage.totals import user_totals

router = APIRouter(prefix="/v1", tags=["usage"])

_TASKS_PER_PAGE = 5000

Moment = Query(ge=-1e12, le=1e12, description="Unix seconds, or, if negative, seconds before now.")


@router.get("/usage")
async def usage(broker: TheBroker, caller: User) -> Response:
    """Each user's totals and standing for fair share."""
    return Json(await broker.store.run(user_totals, caller))


@router.get("/usage/report")
async def usage_report(
    broker: TheBroker,
    caller: User,
    by: By = "user",
    since: Annotated[float, Moment] = 0.0,
    until: Annotated[float | None, Moment] = None,
) -> Response:
    """Time, energy and CO2 between two moments, grouped as `by` says."""
    return Json(await report(broker, caller, by, since, until))


@router.get("/bundles/{number}/usage")
async def usage_by_task(
    broker: TheBroker, caller: User, number: Number, first: Count = 0, limit: Count = _TASKS_PER_PAGE
) -> Response:
    """The time and energy of those of these tasks that have run."""
    page = range(first, first + min(limit, _TASKS_PER_PAGE))
    return Json(await broker.store.run(lambda tx: task_usage(tx, find_bundle(tx, caller, number).id, page)))
