"""What pilots call. These are bare Starlette routes: FastAPI's machinery would cost most of a sync."""

import re
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import sqlalchemy as sa
from starlette.datastructures import State
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from towline_broker.accounts import Caller, ForbiddenError
from towline_broker.accounts.callers import confirm
from towline_broker.broker import Broker, wait_for
from towline_broker.routes.base import Json
from towline_broker.routes.downloads import blob_response
from towline_broker.routes.messages import BoundedSync, Parking, StartFailure, read_message, read_sync, reply_bytes
from towline_broker.sites.allocations import record_start_failure
from towline_broker.store import blobs
from towline_broker.store.duplicate_tables import duplicates
from towline_broker.store.tables import bundles, pilots, seats, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks import checkpoints, upstream
from towline_core.errors import InputError, NotFoundError
from towline_wire.sync import (
    BLOB_ROUTE,
    FAILURE_ROUTE,
    PARK_SECONDS,
    SYNC_ROUTE,
    UPSTREAM_ROUTE,
    WAKE_ROUTE,
    ZIPAPP_ROUTE,
)

_IS_ASKING = (pilots.c.name == sa.bindparam("pilot"), pilots.c.token_id == sa.bindparam("token"))
_OWNER_IF_HELD = (
    sa.select(bundles.c.owner_id)
    .join(tasks, tasks.c.bundle_id == bundles.c.id)
    .outerjoin(seats, (seats.c.bundle_id == tasks.c.bundle_id) & (seats.c.idx == tasks.c.idx))
    .join(pilots, pilots.c.id == sa.func.coalesce(tasks.c.pilot_id, seats.c.pilot_id))
    .where(tasks.c.bundle_id == sa.bindparam("bundle"), tasks.c.idx == sa.bindparam("index"))
    .where(*_IS_ASKING)
)
_OWNER_IF_COPY_HELD = (
    sa.select(bundles.c.owner_id)
    .join(duplicates, duplicates.c.bundle_id == bundles.c.id)
    .join(pilots, pilots.c.id == duplicates.c.holder_id)
    .where(duplicates.c.bundle_id == sa.bindparam("bundle"), duplicates.c.idx == sa.bindparam("index"), *_IS_ASKING)
)

Answerer = Callable[[State, Caller, bytes], Awaitable[bytes]]


class PilotOperation(NamedTuple):
    """A route, with what the OpenAPI document says of it."""

    method: str
    path: str
    endpoint: Callable[[Request], Awaitable[Response]]
    summary: str
    takes: Any = None  # a message's type, or `bytes`
    query: tuple[str, ...] = ()


async def answer_sync(state: State, caller: Caller, body: bytes) -> bytes:
    return reply_bytes(await state.desk.sync(caller, read_sync(body)))


async def answer_wake(state: State, caller: Caller, body: bytes) -> bytes:
    """A pilot in the pool shows its token with every sync, and a revocation takes it out of the pool."""
    broker: Broker = state.drivers.broker
    session = broker.pool.by_name.get(read_message(body, Parking).pilot)
    if session is None or session.token_id != caller.token_id:
        await broker.store.run(confirm, caller)
        return b"true"
    if broker.closing:
        return b"true"
    session.parked = True
    broker.news.tell("parked", session.id)
    woken = await wait_for(session.wakeup, PARK_SECONDS)
    session.wakeup.clear()
    session.parked = False
    return b"true" if woken else b"false"


# Nearly all of a pool's requests. Each sees to its own token, and the gate calls it directly.
FREQUENT: dict[str, Answerer] = {SYNC_ROUTE: answer_sync, WAKE_ROUTE: answer_wake}


def _routed(answer: Answerer) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        reply = await answer(request.app.state, request.scope["caller"], await request.body())
        return Response(reply, media_type="application/json")

    return endpoint


_sync, _wake = _routed(answer_sync), _routed(answer_wake)


async def _download(request: Request) -> Response:
    broker: Broker = request.app.state.drivers.broker

    def find(tx: Tx) -> Any:
        bundle, index, owner_id, digest = _holder(tx, request)
        is_input = blobs.used(tx, bundle, blobs.INPUT, [digest]) or upstream.cites(tx, bundle, index, digest)
        if not (is_input or checkpoints.cites(tx, bundle, index, digest)):
            raise NotFoundError("this file is no input of that bundle, nor the task's checkpoint")
        return broker.blobs.find(tx, owner_id, digest)

    return blob_response(await broker.store.run(find))


async def _upstream(request: Request) -> Response:
    broker: Broker = request.app.state.drivers.broker
    parent, first = request.path_params["parent"], request.query_params.get("first")
    if not all(re.fullmatch("[0-9]{1,18}", number) for number in (parent, first or "0")):
        raise InputError("an earlier bundle and its first task must be numbers")

    def read(tx: Tx) -> Any:
        bundle, index, owner_id = _held_task(tx, request)
        return upstream.next_page(tx, broker, owner_id, (bundle, index), int(parent), int(first) if first else None)

    return Json(await broker.store.run(read))


async def _upload(request: Request) -> Response:
    broker: Broker = request.app.state.drivers.broker

    def claim(tx: Tx) -> tuple[int, str]:
        bundle, index, owner_id, digest = _holder(tx, request)
        blobs.use(tx, bundle, index, [digest])
        return owner_id, digest

    def keep(tx: Tx, size: int) -> None:
        broker.blobs.record(tx, owner_id, digest, size)
        broker.blobs.drop_unused(tx, owner_id, [digest])  # a checkpoint may have been replaced meanwhile

    start = request.query_params.get("start", "0")
    if not re.fullmatch("[0-9]{1,18}", start):
        raise InputError("an upload's start must be a number")
    owner_id, digest = await broker.store.run(claim)
    size = await broker.blobs.receive(owner_id, digest, request.stream(), request.scope["caller"].token_id, int(start))
    await broker.store.run(keep, size)
    return Json(None)


async def _upload_progress(request: Request) -> Response:
    broker: Broker = request.app.state.drivers.broker
    *_, digest = await broker.store.run(_holder, request)
    return Json(await broker.blobs.progress(request.scope["caller"].token_id, digest))


async def _failure(request: Request) -> Response:
    output = read_message(await request.body(), StartFailure).output
    await request.app.state.drivers.broker.store.run(record_start_failure, request.scope["caller"], output)
    return Json(None)


async def _zipapp(request: Request) -> Response:
    return Response(request.app.state.drivers.zipapp())


def _holder(tx: Tx, request: Request) -> tuple[int, int, int, str]:
    """The bundle, index, owner and digest of a blob request, if that pilot holds that task."""
    digest = request.path_params["digest"]
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise InputError("this is not a blob's address")
    return *_held_task(tx, request), digest


def _held_task(tx: Tx, request: Request) -> tuple[int, int, int]:
    name, bundle, index = (request.path_params[key] for key in ("pilot", "bundle", "index"))
    if not re.fullmatch("[0-9]{1,18} [0-9]{1,18}", f"{bundle} {index}"):
        raise InputError("this is not a task's address")
    asked = {"pilot": name, "token": request.scope["caller"].token_id, "bundle": int(bundle), "index": int(index)}
    owner_id = tx.db.scalar(_OWNER_IF_HELD, asked) or tx.db.scalar(_OWNER_IF_COPY_HELD, asked)
    if owner_id is None:
        raise ForbiddenError("this pilot does not hold that task")
    return int(bundle), int(index), owner_id


OPERATIONS = (
    PilotOperation("POST", SYNC_ROUTE, _sync, "Report, renew the lease, and get grants and orders", BoundedSync),
    PilotOperation("POST", WAKE_ROUTE, _wake, "Wait until the broker wants a sync", Parking),
    PilotOperation("POST", FAILURE_ROUTE, _failure, "Say why an allocation's pilot could not start", StartFailure),
    PilotOperation("GET", ZIPAPP_ROUTE, _zipapp, "Fetch the pilot"),
    PilotOperation("GET", BLOB_ROUTE, _download, "Fetch an input or the checkpoint of a task that is held"),
    PilotOperation("GET", UPSTREAM_ROUTE, _upstream, "List the outputs that a held task takes", None, ("first",)),
    PilotOperation("PUT", BLOB_ROUTE, _upload, "Send an output of a task that is held", bytes, ("start",)),
    PilotOperation("GET", f"{BLOB_ROUTE}/progress", _upload_progress, "Learn where an upload broke off"),
)
routes = [Route(each.path, each.endpoint, methods=[each.method]) for each in OPERATIONS]
