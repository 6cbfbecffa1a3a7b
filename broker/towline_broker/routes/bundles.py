"""Following and steering bundles."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from fastapi import APIRouter, Query
from pydantic import BaseModel
from starlette.responses import Response

from towline_broker.accounts import Caller, audit, quotas
from towline_broker.accounts.callers import confirm
from towline_broker.broker import wait_for
from towline_broker.dashboard.graphs import with_nodes
from towline_broker.finish.estimate import with_finish
from towline_broker.routes.base import Digest, Json, Number, TheBroker, User
from towline_broker.routes.downloads import blob_response
from towline_broker.store.blobs import INPUT
from towline_broker.store.tables import blob_uses
from towline_broker.store.writer import Tx
from towline_broker.tasks import control, deliveries, listing
from towline_broker.tasks.advice import advise
from towline_broker.tasks.counts import state_counts
from towline_broker.tasks.listing import find_bundle, find_own_bundle, task_range
from towline_broker.tasks.retention import refuse_if_purged
from towline_broker.why.explain import explain_bundle, explain_task
from towline_broker.why.planned import deadline_notes
from towline_core.errors import InputError, NotFoundError, TowlineError
from towline_core.lifecycle import Cause

router = APIRouter(prefix="/v1/bundles", tags=["bundles"])

Count = Annotated[int, Query(ge=0, lt=2**62)]
MaybeCount = Annotated[int | None, Query(ge=0, lt=2**62)]
_CAUSES = {"cancel": Cause.CANCELLED, "hold": Cause.HELD, "release": Cause.RELEASED, "retry": Cause.RETRIED}
_TASKS_PER_PAGE = 5000
_BUNDLES_PER_PAGE = 200


class Receipt(BaseModel):
    events: list[int]
    blobs: list[tuple[int, int, str]]  # safe on the client's disk: each one's task, attempt and digest


@router.get("")
async def bundles(
    broker: TheBroker,
    caller: User,
    before: MaybeCount = None,
    run_key: str | None = None,
    limit: Annotated[int, Query(ge=1, le=_BUNDLES_PER_PAGE)] = _BUNDLES_PER_PAGE,
    finish: Annotated[int, Query(ge=0, le=_BUNDLES_PER_PAGE)] = 0,
) -> Response:
    """A page of bundles, newest first. The first `finish` active ones get a finishing time. A DAG has `nodes`."""
    page = await broker.store.run(
        lambda tx: with_nodes(tx, listing.list_bundles(tx, broker, caller, before, limit, run_key))
    )
    for place in [place for place, each in enumerate(page) if each["active"]][:finish]:
        page[place] = await broker.store.run(with_finish, broker, page[place])
    return Json(page)


@router.get("/{number}")
async def status(
    broker: TheBroker,
    caller: User,
    number: Number,
    wait: Annotated[float, Query(ge=0, le=30)] = 0,
    finish: bool = False,
) -> Response:
    """With `wait`, the answer comes when the bundle is no longer active, or after that many seconds.

    With `finish` it has the estimated finishing time, or null.
    """

    def job(tx: Tx) -> dict[str, Any]:
        confirm(tx, caller)  # it may have waited
        found = listing.status(tx, broker, find_bundle(tx, caller, number))
        return with_finish(tx, broker, found) if finish else found

    deadline = time.monotonic() + wait
    while True:
        changed = broker.tasks_changed.next
        found = await broker.store.run(job)
        remaining = deadline - time.monotonic()
        if not found["active"] or remaining <= 0 or not await wait_for(changed, remaining):
            return Json(found)


@router.get("/{number}/notes")
async def notes(broker: TheBroker, caller: User, number: Number) -> Response:
    """What the client stored with the bundle. Only for its owner."""
    bundle = await broker.store.run(find_own_bundle, caller, number)
    return Json({**bundle.notes, "concluded": bundle.concluded, "key": bundle.key, "purged": bool(bundle.purged)})


@router.get("/{number}/tasks")
async def tasks(
    broker: TheBroker, caller: User, number: Number, first: Count = 0, limit: Count = _TASKS_PER_PAGE
) -> Response:
    """A page of tasks from index `first`, each with its latest attempt."""
    page = range(first, first + min(limit, _TASKS_PER_PAGE))
    return Json(await broker.store.run(lambda tx: listing.list_tasks(tx, find_bundle(tx, caller, number).id, page)))


@router.get("/{number}/tasks/{index}/streams")
async def streams(broker: TheBroker, caller: User, number: Number, index: Number) -> Response:
    """Where to find what the task's latest finished attempt printed."""

    def job(tx: Tx) -> dict[str, Any]:
        bundle = find_bundle(tx, caller, number)
        task_range(bundle, index)
        if bundle.purged:
            raise TowlineError(f"the logs of bundle {number} have been purged")
        destination = deliveries.destination_of(tx, broker, number, index)
        return {**listing.task_streams(tx, number, index), "destination": destination}

    return Json(await broker.store.run(job))


@router.get("/{number}/why")
async def why(broker: TheBroker, caller: User, number: Number, index: MaybeCount = None) -> Response:
    """Why tasks wait, are held or failed. With `index`, of that task alone."""

    def job(tx: Tx) -> list[dict[str, Any]]:
        bundle = find_bundle(tx, caller, number)
        task_range(bundle, index)
        reasons = explain_bundle(tx, broker, number) if index is None else explain_task(tx, broker, number, index)
        return list(map(asdict, reasons + deadline_notes(tx, broker, bundle)))

    return Json(await broker.store.run(job))


@router.get("/{number}/advice")
async def advice(broker: TheBroker, caller: User, number: Number) -> Response:
    """The requests that were far above what was used. Empty unless every task is done."""
    bundle = await broker.store.run(find_bundle, caller, number)
    return Json(list(map(asdict, await advise(broker, number, bundle.size))))


@router.post("/{number}/actions/{action}")
async def act(
    broker: TheBroker,
    caller: User,
    number: Number,
    action: Literal["cancel", "hold", "release", "retry"],
    index: MaybeCount = None,
    count: Annotated[int, Query(ge=1, lt=2**62)] = 1,
) -> int:
    """On all tasks, or on `count` of them from `index` on. Gives how many changed."""

    def admit(tx: Tx) -> tuple[range, Callable[[Tx], None]]:
        bundle = find_bundle(tx, caller, number)
        indexes = task_range(bundle, index)
        if index is not None:
            indexes = range(index, task_range(bundle, index + count - 1).stop)
        if action == "retry":
            refuse_if_purged(bundle)
            states = state_counts(tx, number)
            retried = min(len(indexes), states.get("failed", 0) + states.get("cancelled", 0))
            quotas.check_queued(tx, bundle.owner_id, retried)
        return indexes, recorder(caller, action, bundle, index, **({"count": count} if count > 1 else {}))

    indexes, record = await broker.store.run(admit)
    resumed = await broker.store.run(control.resume, broker, number) if (action, index) == ("release", None) else 0
    return resumed + await control.move_tasks(broker, number, indexes, _CAUSES[action], caller.name, record)


@router.patch("/{number}/needs")
async def edit(
    broker: TheBroker, caller: User, number: Number, changes: dict[str, Any], index: MaybeCount = None
) -> int:
    """Gives how many tasks changed."""
    if wrong := [key for key in ("attributes", "policy") if not isinstance(changes.get(key, {}), dict)]:
        raise InputError(f"{wrong[0]} must map names to expressions")
    bundle = await broker.store.run(find_bundle, caller, number)
    indexes = task_range(bundle, index)
    # Only the keys: a value may be an attribute that holds a secret.
    record = recorder(caller, "edit", bundle, index, keys=sorted(key[:64] for key in changes)[:50])
    return await control.edit_tasks(broker, number, indexes, changes, record)


@router.get("/{number}/deliveries")
async def feed(broker: TheBroker, caller: User, number: Number, after: Count = 0, again: bool = False) -> Response:
    """Only for the owner: the bundle says where files are written, and an admin should not run into that."""

    def job(tx: Tx) -> list[dict[str, Any]]:
        bundle = find_own_bundle(tx, caller, number)
        if again:
            refuse_if_purged(bundle)
        return deliveries.next_page(tx, broker, number, after, again=again)

    return Json(await broker.store.run(job))


@router.post("/{number}/deliveries")
async def acknowledge(broker: TheBroker, caller: User, number: Number, receipt: Receipt) -> None:
    """Says which outputs are safe at home, so that the broker may drop its copies."""

    def job(tx: Tx) -> None:
        bundle = find_own_bundle(tx, caller, number)
        deliveries.acknowledge(tx, number, receipt.events)
        deliveries.release_outputs(tx, broker, bundle, receipt.blobs)

    await broker.store.run(job)


@router.get("/{number}/blobs/{digest}")
async def download(broker: TheBroker, caller: User, number: Number, digest: Digest) -> Response:
    """Only outputs: inputs may hold secrets, which nobody can read back."""

    def job(tx: Tx) -> Any:
        bundle = find_bundle(tx, caller, number)
        # Adding 0 steers SQLite to the index of digests.
        uses = sa.select(1).where(blob_uses.c.bundle_id + 0 == number, blob_uses.c.digest == digest)
        if not tx.db.scalar(uses.where(blob_uses.c.idx > INPUT).limit(1)):
            raise NotFoundError("the broker no longer keeps this file")
        return broker.blobs.find(tx, bundle.owner_id, digest)

    return blob_response(await broker.store.run(job))


def recorder(
    caller: Caller, action: str, bundle: sa.Row[Any], index: int | None, **details: Any
) -> Callable[[Tx], None]:
    subject = bundle.id if index is None else f"{bundle.id}.{index}"
    return lambda tx: audit.record(tx, caller, action, subject, about=bundle.owner_id, **details)
