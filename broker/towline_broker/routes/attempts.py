"""A task's attempts and its checkpoint."""

from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import Response

from towline_broker.accounts import audit
from towline_broker.routes.base import Json, Number, TheBroker, User
from towline_broker.store.writer import Tx
from towline_broker.tasks import control
from towline_broker.tasks.history import task_history
from towline_broker.tasks.listing import find_bundle, task_range

router = APIRouter(prefix="/v1/bundles", tags=["bundles"])


@router.get("/{number}/tasks/{index}/attempts")
async def attempts(broker: TheBroker, caller: User, number: Number, index: Number) -> Response:
    """Each attempt of a task, with where it ran, and the task's duplicates and checkpoint."""

    def job(tx: Tx) -> object:
        task_range(find_bundle(tx, caller, number), index)
        return task_history(tx, number, index)

    return Json(await broker.store.run(job))


@router.delete("/{number}/checkpoints")
async def discard_checkpoints(
    broker: TheBroker, caller: User, number: Number, index: Annotated[int | None, Query(ge=0, lt=2**62)] = None
) -> int:
    """Of the tasks that are failed or cancelled, which then start from their inputs. Gives how many had one."""
    bundle = await broker.store.run(find_bundle, caller, number)

    def record(tx: Tx) -> None:
        subject = str(number) if index is None else f"{number}.{index}"
        audit.record(tx, caller, "discard checkpoints", subject, about=bundle.owner_id)

    return await control.discard_checkpoints(broker, bundle, task_range(bundle, index), record)
