"""Freeing the broker's disk."""

from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field
from starlette.responses import Response

from towline_broker.routes.base import Json, TheBroker, User
from towline_broker.routes.bundles import recorder
from towline_broker.tasks import retention
from towline_broker.tasks.listing import find_bundle

router = APIRouter(prefix="/v1/purges", tags=["bundles"])


class Request(BaseModel):
    bundles: list[Annotated[int, Field(ge=0, lt=2**62)]] | None = None  # None: all of the caller's own
    older_than: Annotated[float, Field(ge=0, lt=1e12)] = 0.0
    force: bool = False


@router.post("")
async def purge(broker: TheBroker, caller: User, request: Request) -> Response:
    """Deletes the broker's files of the bundles that are named, or else of the caller's old ones."""
    if request.bundles is None:
        numbers = await broker.store.run(retention.unpurged, caller.user_id, request.older_than)
    else:
        numbers = [(await broker.store.run(find_bundle, caller, number)).id for number in request.bundles]
    done = {}
    for number in sorted(set(numbers), reverse=True):  # those that take outputs go before those that gave them
        record = recorder(
            caller, "purge", await broker.store.run(find_bundle, caller, number), None, force=request.force
        )
        done[number] = await retention.purge(broker, number, age=request.older_than, force=request.force, record=record)
    return Json([asdict(done[number]) for number in numbers])
