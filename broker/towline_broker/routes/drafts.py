"""Submitting: a draft, its tasks and inputs, and its publication. Every step is safe to repeat."""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Body, Path, Query, Request
from pydantic import Base64Bytes, BaseModel, Field, StringConstraints
from starlette.responses import Response

from towline_broker.accounts import audit, quotas
from towline_broker.broker import Broker
from towline_broker.routes.base import Digest, Json, TheBroker, User
from towline_broker.store.writer import Tx
from towline_broker.tasks import submission
from towline_broker.tasks.listing import find_own_bundle
from towline_broker.tasks.revision import revise
from towline_broker.why.explain import draft_misfits
from towline_core.errors import InputError, NotFoundError

router = APIRouter(prefix="/v1", tags=["submitting"])

Key = Annotated[str, Path(pattern=r"^[\w-]{1,64}$")]
_Hash = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]
_Name = Annotated[str, Field(max_length=500)]
_Size = Annotated[int, Field(ge=1, lt=2**62)]
_Bytes = Annotated[int, Field(ge=0, lt=2**62)]
_TASKS_PER_CALL = 10_000

# By user, the bytes of the uploads that are under way, so that many at once cannot each take all the room that is left.
_arriving: Counter[int] = Counter()


class Draft(BaseModel):
    name: _Name | None = None
    run_key: _Hash | None = None


class Template(BaseModel):
    command: dict[str, Any]
    needs: dict[str, Any]
    delivery: dict[str, Any]
    late_values: bool = False


class Chunk(BaseModel):
    first: int = Field(ge=0)
    size: int = Field(ge=1, le=_TASKS_PER_CALL)
    rows: list[Any] | None = None
    template: Template | None = None  # starts a new part


class Publication(BaseModel):
    size: _Size
    notes: dict[str, Any] = {}  # the client's own
    revises: _Size | None = None  # a bundle whose unfinished tasks the draft describes anew


class Whole(BaseModel):
    name: _Name | None = None
    chunks: list[Chunk] = Field(min_length=1)
    contents: dict[_Hash, Base64Bytes] = {}  # of all its inputs
    notes: dict[str, Any] = {}


@router.post("/drafts/{key}/whole")
async def submit_whole(broker: TheBroker, caller: User, key: Key, whole: Whole) -> Response:
    """All the steps of a small submission. Gives its `bundle`, and any `misfits`, with which it stays a draft."""
    size = sum(chunk.size for chunk in whole.chunks)
    if size > _TASKS_PER_CALL:
        raise InputError(f"one request may submit at most {_TASKS_PER_CALL:,} tasks")
    stored: list[int] = []

    def store(tx: Tx) -> int:
        number = submission.open_draft(tx, caller, key, whole.name, None)
        try:
            draft = submission.find_draft(tx, caller, key)
        except NotFoundError:
            return number  # a repeat, after it was published
        submission.add_tasks(tx, broker, draft, _plain(whole.chunks))
        if whole.contents:
            submission.claim_inputs(tx, broker, draft, list(whole.contents))
            _keep_small(tx, broker, caller.user_id, whole.contents)
        stored.append(number)
        return number

    def publish_if_it_fits(tx: Tx) -> list[dict[str, Any]]:
        reasons = draft_misfits(tx, broker, stored[0]) if stored else []
        if stored and not reasons:
            submission.publish(tx, broker, caller, key, size, whole.notes)
        return list(map(asdict, reasons))

    # They share a commit. As one job, a refusal would undo groups that the matcher had already cached.
    number, reasons = await asyncio.gather(broker.store.run(store), broker.store.run(publish_if_it_fits))
    return Json({"bundle": number, "misfits": reasons})


@router.put("/drafts/{key}")
async def open_draft(broker: TheBroker, caller: User, key: Key, draft: Draft) -> int:
    """Gives the number that the bundle will have."""
    return await broker.store.run(submission.open_draft, caller, key, draft.name, draft.run_key)


@router.post("/drafts/{key}/tasks")
async def add_tasks(broker: TheBroker, caller: User, key: Key, chunks: list[Chunk]) -> None:
    """Adds chunks of tasks to a draft."""
    plain = _plain(chunks)
    await broker.store.run(lambda tx: submission.add_tasks(tx, broker, submission.find_draft(tx, caller, key), plain))


@router.post("/drafts/{key}/inputs")
async def claim_inputs(
    broker: TheBroker, caller: User, key: Key, digests: Annotated[list[_Hash] | dict[_Hash, _Bytes], Body()]
) -> list[str]:
    """Gives the digests that have yet to be uploaded. With each one's size, a quota refuses them before that."""
    return await broker.store.run(
        lambda tx: submission.claim_inputs(tx, broker, submission.find_draft(tx, caller, key), digests)
    )


@router.get("/drafts/{key}/misfits")
async def misfits(broker: TheBroker, caller: User, key: Key) -> list[dict[str, Any]]:
    """Why tasks of the draft could run nowhere, if any."""
    reasons = await broker.store.run(lambda tx: draft_misfits(tx, broker, submission.find_draft(tx, caller, key).id))
    return list(map(asdict, reasons))


@router.post("/drafts/{key}/publication")
async def publish(broker: TheBroker, caller: User, key: Key, publication: Publication) -> int:
    """Makes the draft a bundle, or with `revises` the new form of an earlier one. Gives its number."""

    def job(tx: Tx) -> int:
        if publication.revises is None:
            return submission.publish(tx, broker, caller, key, publication.size, publication.notes)
        bundle, draft = find_own_bundle(tx, caller, publication.revises), submission.find_draft(tx, caller, key)
        audit.record(tx, caller, "submit", bundle.id, tasks=bundle.size, revised=True)
        revise(tx, broker, bundle, draft, publication.notes)
        return publication.revises

    return await broker.store.run(job)


@router.delete("/drafts/{key}")
async def discard(broker: TheBroker, caller: User, key: Key) -> None:
    """Drops a draft that will not be published."""
    await submission.discard(broker, (await broker.store.run(submission.find_draft, caller, key)).id)


@router.put("/blobs/{digest}")
async def upload(
    broker: TheBroker, caller: User, digest: Digest, request: Request, start: Annotated[int, Query(ge=0)] = 0
) -> None:
    """One input that has been claimed, from byte `start` on."""
    user, received = caller.user_id, 0

    def admit(tx: Tx) -> float:
        submission.check_claimed(tx, user, [digest])
        # A repeat, after an answer was lost, needs no room.
        return math.inf if broker.blobs.present(tx, user, [digest]) else quotas.room_left(tx, user)

    async def within(room: float) -> AsyncIterator[bytes]:
        nonlocal received
        async for block in request.stream():
            received += len(block)
            _arriving[user] += len(block)
            if start + _arriving[user] > room:
                await broker.store.run(quotas.check_stored, user, start + _arriving[user])
            yield block

    def keep(tx: Tx, size: int) -> None:
        broker.blobs.record(tx, user, digest, size)
        broker.blobs.drop_unused(tx, user, [digest])  # its draft may have been discarded meanwhile

    try:
        size = await broker.blobs.receive(user, digest, within(await broker.store.run(admit)), caller.token_id, start)
        await broker.store.run(keep, size)
    finally:
        _arriving[user] -= received


@router.get("/blobs/{digest}/progress")
async def upload_progress(broker: TheBroker, caller: User, digest: Digest) -> int:
    """The `start` from which an upload that broke off can go on."""
    return await broker.blobs.progress(caller.token_id, digest)


@router.post("/blobs")
async def upload_small(broker: TheBroker, caller: User, contents: dict[_Hash, Base64Bytes]) -> None:
    """Several small inputs that have been claimed, in base64 by digest."""
    await broker.store.run(_keep_small, broker, caller.user_id, contents)


def _keep_small(tx: Tx, broker: Broker, user: int, contents: dict[str, bytes]) -> None:
    broker.room.admit_work()
    submission.check_claimed(tx, user, contents)
    lacking = contents.keys() - broker.blobs.present(tx, user, contents)
    quotas.check_stored(tx, user, sum(len(contents[digest]) for digest in lacking))
    for digest, data in contents.items():
        broker.blobs.record(tx, user, digest, len(data), data)


def _plain(chunks: list[Chunk]) -> list[dict[str, Any]]:
    return [{**dict(chunk), "template": chunk.template and dict(chunk.template)} for chunk in chunks]
