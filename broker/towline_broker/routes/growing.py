"""Bundles that grow, and the feed of tasks as they end. Every step is safe to repeat."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query
from pydantic import Base64Bytes, BaseModel, Field, StringConstraints
from starlette.responses import Response

from towline_broker.accounts.callers import confirm
from towline_broker.broker import wait_for
from towline_broker.routes.base import Json, Number, TheBroker, User
from towline_broker.routes.bundles import Count
from towline_broker.routes.drafts import Key, Template
from towline_broker.store.writer import Tx
from towline_broker.tasks import appending, endings, intake
from towline_broker.tasks.activity import Activity
from towline_broker.tasks.listing import find_bundle, find_own_bundle
from towline_core.errors import InputError, TowlineError

router = APIRouter(prefix="/v1", tags=["growing"])

_Hash = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]
_TASKS_PER_CALL = 10_000


class Opening(BaseModel):
    notes: dict[str, Any] = {}  # the client's own


class Piece(BaseModel):
    label: str = Field(min_length=1, max_length=1000)
    offset: int = Field(default=0, ge=0, lt=2**62)
    size: int = Field(ge=1, le=_TASKS_PER_CALL)
    rows: list[Any] | None = None
    template: Template


class Additions(BaseModel):
    pieces: list[Piece] = Field(max_length=500)
    inputs: dict[_Hash, Annotated[int, Field(ge=0, lt=2**62)]] = Field(default={}, max_length=5000)  # with their sizes
    contents: dict[_Hash, Base64Bytes] = {}  # of any small ones among those
    protected: list[str] = []


@router.post("/drafts/{key}/opening")
async def publish_open(broker: TheBroker, caller: User, key: Key, opening: Opening) -> int:
    """Publish an empty draft, as a bundle that grows."""
    return await broker.store.run(intake.publish_open, broker, caller, key, opening.notes)


@router.put("/bundles/{number}/intake")
async def set_intake(broker: TheBroker, caller: User, number: Number, state: Annotated[intake.Intake, Body()]) -> None:
    """An open bundle counts as unattended when its client has not repeated this for half a minute."""
    await broker.store.run(lambda tx: intake.set_intake(tx, broker, caller, find_own_bundle(tx, caller, number), state))


@router.post("/bundles/{number}/additions")
async def append(broker: TheBroker, caller: User, number: Number, additions: Additions) -> Response:
    """Gives the inputs that are `lacking`, or else for each piece its label's first task and whether it was new."""
    pieces = [appending.Piece(**{**dict(piece), "template": dict(piece.template)}) for piece in additions.pieces]
    if sum(piece.size for piece in pieces) > _TASKS_PER_CALL:
        raise InputError(f"one request may append at most {_TASKS_PER_CALL:,} tasks")

    def job(tx: Tx) -> dict[str, Any]:
        bundle = find_own_bundle(tx, caller, number)
        if bundle.intake == "closed":
            raise TowlineError(f"bundle {number} has been closed, and takes no more tasks")
        intake.set_intake(tx, broker, caller, bundle, "open")
        if lacking := appending.take_inputs(tx, broker, bundle, additions.inputs, additions.contents):
            return {"lacking": lacking, "pieces": []}
        appending.protect(tx, bundle, additions.protected)
        return {"lacking": [], "pieces": appending.append(tx, broker, bundle, pieces)}

    return Json(await broker.store.run(job))


@router.get("/bundles/{number}/additions")
async def additions(broker: TheBroker, caller: User, number: Number, first: Count = 0) -> Response:
    """A page of labels, each with its first task and its count."""
    return Json(
        await broker.store.run(lambda tx: appending.list_additions(tx, find_bundle(tx, caller, number).id, first))
    )


@router.get("/bundles/{number}/endings")
async def feed(
    broker: TheBroker, caller: User, number: Number, after: Count = 0, wait: Annotated[float, Query(ge=0, le=30)] = 0
) -> Response:
    """Tasks as they end or are held, from the cursor `after`. With `wait`, an active bundle's answer waits for one."""

    def job(tx: Tx) -> dict[str, Any]:
        confirm(tx, caller)  # it may have waited
        bundle = find_bundle(tx, caller, number)
        page = endings.next_page(tx, number, after)
        return {"endings": page, "more": bool(page) or Activity(tx, broker).is_active(bundle)}

    deadline = time.monotonic() + wait
    while True:
        changed = broker.tasks_changed.next
        found = await broker.store.run(job)
        remaining = deadline - time.monotonic()
        is_final = found["endings"] or not found["more"] or broker.closing
        if is_final or remaining <= 0 or not await wait_for(changed, remaining):
            return Json(found)
