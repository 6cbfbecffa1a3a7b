"""What a running task has printed so far."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress

from fastapi import APIRouter
from starlette.responses import Response

from towline_broker.pilots import peeks
from towline_broker.routes.base import Json, Number, TheBroker, User
from towline_broker.routes.bundles import Count
from towline_broker.store.writer import Tx
from towline_broker.tasks.listing import find_bundle, task_range
from towline_wire.sync import Glimpse

router = APIRouter(prefix="/v1/bundles", tags=["bundles"])

_PATIENCE_SECONDS = 5.0


@router.get("/{number}/tasks/{index}/live")
async def live(
    broker: TheBroker, caller: User, number: Number, index: Number, attempt: Count, stdout: Count = 0, stderr: Count = 0
) -> Response:
    """For each stream, from the given offset or later: where its piece starts, and the piece in base64. Or null."""

    def job(tx: Tx) -> Future[Glimpse] | None:
        task_range(find_bundle(tx, caller, number), index)
        return peeks.ask(tx, broker, number, index, attempt, (stdout, stderr))

    if awaited := await broker.store.run(job):
        with suppress(TimeoutError):
            return Json((await asyncio.wait_for(asyncio.wrap_future(awaited), _PATIENCE_SECONDS))["pieces"])
    return Json(None)
