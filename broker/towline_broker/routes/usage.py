"""Accounting."""

from fastapi import APIRouter
from starlette.responses import Response

from towline_broker.routes.base import Json, TheBroker, User
from towline_broker.tasks.usage import usage as list_usage

router = APIRouter(prefix="/v1", tags=["usage"])


@router.get("/usage")
async def usage(broker: TheBroker, caller: User) -> Response:
    return Json(await broker.store.run(list_usage, caller))
