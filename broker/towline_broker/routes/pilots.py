"""What pilots call. These are bare Starlette routes: FastAPI's machinery would cost most of a sync."""

import json
import re
from typing import Any

import msgspec
import sqlalchemy as sa
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from towline_broker.accounts import ForbiddenError
from towline_broker.broker import Broker, wait_for
from towline_broker.pilots.sync import sync
from towline_broker.routes.base import Json, blob_response
from towline_broker.store import blobs
from towline_broker.store.tables import IS_LENT, bundles, pilots, tasks
from towline_broker.store.writer import Tx
from towline_core.errors import InputError, NotFoundError
from towline_wire.sync import BLOB_ROUTE, PARK_SECONDS, SYNC_ROUTE, WAKE_ROUTE, SyncRequest


class _Parking(msgspec.Struct):
    pilot: str


async def _sync(request: Request) -> Response:
    broker: Broker = request.app.state.drivers.broker
    return Json(await broker.store.run(sync, broker, request.scope["caller"], await _message(request, SyncRequest)))


async def _wake(request: Request) -> Response:
    broker: Broker = request.app.state.drivers.broker
    session = broker.pool.by_name.get((await _message(request, _Parking)).pilot)
    if broker.closing or session is None or session.token_id != request.scope["caller"].token_id:
        return Json(True)
    session.parked = True
    woken = await wait_for(session.wakeup, PARK_SECONDS)
    session.wakeup.clear()
    session.parked = False
    return Json(woken)


async def _download(request: Request) -> Response:
    broker: Broker = request.app.state.drivers.broker

    def find(tx: Tx) -> Any:
        _, bundle, owner_id, digest = _holder(tx, request)
        if not blobs.used(tx, bundle, blobs.INPUT, [digest]):
            raise NotFoundError("this file is no input of that bundle")
        return broker.blobs.find(tx, owner_id, digest)

    return blob_response(await broker.store.run(find))


async def _upload(request: Request) -> Response:
    broker: Broker = request.app.state.drivers.broker

    def claim(tx: Tx) -> tuple[int, str]:
        pilot_id, bundle, owner_id, digest = _holder(tx, request)
        blobs.use(tx, bundle, pilot_id, [digest])
        return owner_id, digest

    owner_id, digest = await broker.store.run(claim)
    size = await broker.blobs.receive(owner_id, digest, request.stream())
    await broker.store.run(broker.blobs.record, owner_id, digest, size)
    return Json(None)


def _holder(tx: Tx, request: Request) -> tuple[int, int, int, str]:
    """The pilot, bundle, owner and digest of a blob request, if that pilot has a task of that bundle."""
    name, bundle, digest = (request.path_params[key] for key in ("pilot", "bundle", "digest"))
    if not (re.fullmatch(r"[0-9]{1,18}", bundle) and re.fullmatch("[0-9a-f]{64}", digest)):
        raise InputError("this is not a blob's address")
    is_caller = (pilots.c.name == name, pilots.c.token_id == request.scope["caller"].token_id)
    pilot_id = tx.db.scalar(sa.select(pilots.c.id).where(*is_caller)) or 0
    # Adding 0 steers SQLite to the pilot's few tasks. Only one whose lease has lapsed needs the bundle searched.
    lent = sa.select(1).where(tasks.c.pilot_id == pilot_id, tasks.c.bundle_id + 0 == int(bundle), IS_LENT)
    lapsed = sa.select(1).where(tasks.c.pilot_id == pilot_id, tasks.c.bundle_id == int(bundle))
    if not (tx.db.scalar(lent.limit(1)) or tx.db.scalar(lapsed.limit(1))):
        raise ForbiddenError("this pilot holds no task of that bundle")
    owner_id = tx.db.execute(sa.select(bundles.c.owner_id).where(bundles.c.id == int(bundle))).scalar_one()
    return pilot_id, int(bundle), owner_id, digest


async def _message(request: Request, kind: Any) -> Any:
    try:
        return msgspec.convert(json.loads(await request.body()), kind)
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"this is not a pilot's message: {error}") from None


routes = [
    Route(SYNC_ROUTE, _sync, methods=["POST"]),
    Route(WAKE_ROUTE, _wake, methods=["POST"]),
    Route(BLOB_ROUTE, _download, methods=["GET"]),
    Route(BLOB_ROUTE, _upload, methods=["PUT"]),
]
