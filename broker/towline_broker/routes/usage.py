"""Accounting."""

from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import Response

from towline_broker.routes.base import Json, TheBroker, User
from towline_broker.tasks.usage import usage as list_usage
from towline_broker.usage.report import By, report

router = APIRouter(prefix="/v1", tags=["usage"])

Moment = Query(ge=-1e12, le=1e12, description="Unix seconds, or, if negative, seconds before now.")


@router.get("/usage")
async def usage(broker: TheBroker, caller: User) -> Response:
    return Json(await broker.store.run(list_usage, caller))


@router.get("/usage/report")
async def usage_report(
    broker: TheBroker,
    caller: User,
    by: By = "user",
    since: Annotated[float, Moment] = 0.0,
    until: Annotated[float | None, Moment] = None,
) -> Response:
    return Json(await report(broker, caller, by, since, until))
