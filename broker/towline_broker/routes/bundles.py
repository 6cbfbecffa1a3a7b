"""Following and steering bundles."""

import time
from dataclasses import asdict
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from fastapi import APIRouter, Body, Query
from starlette.responses import Response

from towline_broker.broker import wait_for
from towline_broker.routes.base import Digest, Json, Number, TheBroker, User, blob_response
from towline_broker.store.tables import blob_uses
from towline_broker.store.writer import Tx
from towline_broker.tasks import control, deliveries, listing
from towline_broker.tasks.listing import find_bundle, find_own_bundle, task_range
from towline_broker.why.explain import explain_bundle, explain_task
from towline_core.errors import NotFoundError
from towline_core.lifecycle import ACTIVE_LABELS, Cause

router = APIRouter(prefix="/v1/bundles", tags=["bundles"])

Count = Annotated[int, Query(ge=0, lt=2**62)]
MaybeCount = Annotated[int | None, Query(ge=0, lt=2**62)]
_CAUSES = {"cancel": Cause.CANCELLED, "hold": Cause.HELD, "release": Cause.RELEASED, "retry": Cause.RETRIED}
_TASKS_PER_PAGE = 5000
_BUNDLES_PER_PAGE = 200


@router.get("")
async def bundles(broker: TheBroker, caller: User, before: MaybeCount = None, run_key: str | None = None) -> Response:
    """A page of bundles, newest first."""
    return Json(await broker.store.run(listing.list_bundles, caller, before, _BUNDLES_PER_PAGE, run_key))


@router.get("/{number}")
async def status(
    broker: TheBroker, caller: User, number: Number, wait: Annotated[float, Query(ge=0, le=30)] = 0
) -> Response:
    """With `wait`, the answer comes when no task is waiting, queued or running, or after that many seconds."""
    deadline = time.monotonic() + wait
    while True:
        changed = broker.tasks_changed.next
        found = await broker.store.run(lambda tx: listing.status(tx, find_bundle(tx, caller, number)))
        remaining = deadline - time.monotonic()
        if not found["states"].keys() & ACTIVE_LABELS or remaining <= 0 or not await wait_for(changed, remaining):
            return Json(found)


@router.get("/{number}/notes")
async def notes(broker: TheBroker, caller: User, number: Number) -> Response:
    bundle = await broker.store.run(find_own_bundle, caller, number)
    return Json({**bundle.notes, "concluded": bundle.concluded, "key": bundle.key})


@router.get("/{number}/tasks")
async def tasks(
    broker: TheBroker, caller: User, number: Number, first: Count = 0, limit: Count = _TASKS_PER_PAGE
) -> Response:
    page = range(first, first + min(limit, _TASKS_PER_PAGE))
    return Json(await broker.store.run(lambda tx: listing.list_tasks(tx, find_bundle(tx, caller, number).id, page)))


@router.get("/{number}/tasks/{index}/streams")
async def streams(broker: TheBroker, caller: User, number: Number, index: Number) -> Response:
    def job(tx: Tx) -> dict[str, Any]:
        task_range(find_bundle(tx, caller, number), index)
        destination = deliveries.destination_of(tx, broker, number, index)
        return {**listing.task_streams(tx, number, index), "destination": destination}

    return Json(await broker.store.run(job))


@router.get("/{number}/why")
async def why(broker: TheBroker, caller: User, number: Number, index: MaybeCount = None) -> Response:
    def job(tx: Tx) -> list[dict[str, Any]]:
        task_range(find_bundle(tx, caller, number), index)
        reasons = explain_bundle(tx, broker, number) if index is None else explain_task(tx, broker, number, index)
        return list(map(asdict, reasons))

    return Json(await broker.store.run(job))


@router.post("/{number}/actions/{action}")
async def act(
    broker: TheBroker,
    caller: User,
    number: Number,
    action: Literal["cancel", "hold", "release", "retry"],
    index: MaybeCount = None,
) -> int:
    """Gives how many tasks changed."""
    indexes = task_range(await broker.store.run(find_bundle, caller, number), index)
    return await control.move_tasks(broker, number, indexes, _CAUSES[action], caller.name)


@router.patch("/{number}/needs")
async def edit(
    broker: TheBroker, caller: User, number: Number, changes: dict[str, Any], index: MaybeCount = None
) -> int:
    """Gives how many tasks changed."""
    indexes = task_range(await broker.store.run(find_bundle, caller, number), index)
    return await control.edit_tasks(broker, number, indexes, changes)


@router.get("/{number}/deliveries")
async def feed(broker: TheBroker, caller: User, number: Number, after: Count = 0, again: bool = False) -> Response:
    """Only for the owner: the bundle says where files are written, and an admin should not run into that."""
    return Json(
        await broker.store.run(
            lambda tx: deliveries.next_page(tx, broker, find_own_bundle(tx, caller, number).id, after, again=again)
        )
    )


@router.post("/{number}/deliveries")
async def acknowledge(
    broker: TheBroker,
    caller: User,
    number: Number,
    events: Annotated[list[int], Body()],
    blobs: Annotated[list[str], Body()],
) -> None:
    await broker.store.run(lambda tx: deliveries.acknowledge(tx, find_own_bundle(tx, caller, number).id, events, blobs))


@router.get("/{number}/blobs/{digest}")
async def download(broker: TheBroker, caller: User, number: Number, digest: Digest) -> Response:
    def job(tx: Tx) -> Any:
        bundle = find_bundle(tx, caller, number)
        # Adding 0 steers SQLite to the index of digests.
        if not tx.db.scalar(
            sa.select(1).where(blob_uses.c.bundle_id + 0 == number, blob_uses.c.digest == digest).limit(1)
        ):
            raise NotFoundError("the broker no longer keeps this file")
        return broker.blobs.find(tx, bundle.owner_id, digest)

    return blob_response(await broker.store.run(job))
