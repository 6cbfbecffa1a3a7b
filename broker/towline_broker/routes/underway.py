"""Tasks that have not ended: see which have started, and take back those that have not."""

import time
from functools import partial
from typing import Annotated

import sqlalchemy as sa
from fastapi import APIRouter, Body
from pydantic import Field
from starlette.responses import Response

from towline_broker.accounts.callers import confirm
from towline_broker.broker import wait_for
from towline_broker.pilots import withdrawals
from towline_broker.routes.base import Json, Number, TheBroker, User
from towline_broker.routes.bundles import Count, recorder
from towline_broker.store.recovery_tables import checkpoints
from towline_broker.store.tables import tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks.checkpoints import archives_of
from towline_broker.tasks.listing import find_bundle, find_own_bundle
from towline_core.lifecycle import State

router = APIRouter(prefix="/v1/bundles", tags=["growing"])

_PAGE = 1000
_PILOTS_ANSWER_SECONDS = 5.0
_Indexes = Annotated[list[Annotated[int, Field(ge=0, lt=2**62)]], Body(max_length=_PAGE)]
_IS_ITS_CHECKPOINT = (checkpoints.c.bundle_id == tasks.c.bundle_id) & (checkpoints.c.idx == tasks.c.idx)
_RUNNING = (
    sa.select(tasks.c.idx, checkpoints.c.grant == tasks.c.grants)
    .outerjoin(checkpoints, _IS_ITS_CHECKPOINT)
    .where(tasks.c.bundle_id == sa.bindparam("bundle"), tasks.c.state == State.RUNNING.value)
    .where(tasks.c.idx >= sa.bindparam("first"), tasks.c.idx < sa.bindparam("first") + _PAGE)
)


@router.get("/{number}/running")
async def running(broker: TheBroker, caller: User, number: Number, first: Count = 0) -> Response:
    """Of the thousand tasks from `first`, each that runs, and whether this attempt has saved a checkpoint."""

    def job(tx: Tx) -> list[tuple[int, bool]]:
        found = tx.db.execute(_RUNNING, {"bundle": find_bundle(tx, caller, number).id, "first": first})
        return [(index, bool(has_saved)) for index, has_saved in found]

    return Json(await broker.store.run(job))


@router.get("/{number}/tasks/{index}/checkpoint")
async def checkpoint(broker: TheBroker, caller: User, number: Number, index: Number) -> Response:
    """The payloads of the task's latest checkpoint, one for each node."""
    found = await broker.store.run(lambda tx: archives_of(tx, find_own_bundle(tx, caller, number).id, [index]))
    return Json(found.get(index, []))


@router.post("/{number}/withdrawals")
async def withdraw(broker: TheBroker, caller: User, number: Number, indexes: _Indexes) -> Response:
    """Cancel those of the tasks that have not started. Gives all of them that are cancelled."""

    def job(tx: Tx, *, is_first: bool, insists: bool) -> tuple[list[int], bool]:
        confirm(tx, caller)  # it may have waited
        bundle = find_own_bundle(tx, caller, number)
        if is_first:
            recorder(caller, "withdraw", bundle, None, tasks=len(indexes))(tx)
        with broker.ledger(tx) as ledger:
            return withdrawals.withdraw(ledger, broker, number, indexes, insists=insists)

    deadline, is_first = time.monotonic() + _PILOTS_ANSWER_SECONDS, True
    while True:
        changed, remaining = broker.tasks_changed.next, deadline - time.monotonic()
        step = partial(job, is_first=is_first, insists=remaining <= 0 or broker.closing)
        cancelled, is_asking = await broker.store.run(step)
        if not is_asking:
            return Json(cancelled)
        is_first = False
        await wait_for(changed, remaining)
