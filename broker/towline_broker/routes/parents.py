"""Making a submission wait for other bundles."""

from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import BaseModel, Field

from towline_broker.routes.base import TheBroker, User
from towline_broker.routes.drafts import Key
from towline_broker.tasks import dependants
from towline_broker.tasks.submission import find_draft
from towline_core import description

router = APIRouter(prefix="/v1", tags=["submitting"])


class Parent(BaseModel):
    bundle: int = Field(ge=1, lt=2**62)
    each: bool = False  # a task waits only for the one with its own index
    takes_outputs: bool = False


@router.put("/drafts/{key}/parents")
async def declare(
    broker: TheBroker,
    caller: User,
    key: Key,
    parents: Annotated[list[Parent], Body(max_length=description.MAX_PARENTS)],
) -> None:
    """Before the draft has tasks. They will be `waiting` until these bundles of the caller's are done."""
    wanted = [description.Parent(**dict(parent)) for parent in parents]
    await broker.store.run(lambda tx: dependants.declare(tx, caller, find_draft(tx, caller, key), wanted))
