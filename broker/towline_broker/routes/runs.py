"""What `towline run` adds to a bundle: its own sites and pilot, for as long as it lasts."""

from typing import Annotated

import sqlalchemy as sa
from fastapi import APIRouter, Body

from towline_broker.accounts import Caller
from towline_broker.routes.base import Number, TheBroker, User
from towline_broker.sites import management
from towline_broker.store.tables import bundles
from towline_broker.store.writer import Tx
from towline_broker.tasks.deliveries import release_inputs
from towline_broker.tasks.listing import find_own_bundle
from towline_core.errors import NotFoundError

router = APIRouter(prefix="/v1/runs", tags=["runs"])


@router.put("/{number}")
async def begin(broker: TheBroker, caller: User, number: Number, sites: Annotated[list[int], Body()]) -> str:
    """Takes sites' ids, and gives the token for the run's local pilot. The bundle may still be a draft."""

    def job(tx: Tx) -> str:
        _set_concluded(tx, caller, number, False)
        return management.begin_run(tx, broker, caller, number, sites)

    return await broker.store.run(job)


@router.delete("/{number}")
async def end(broker: TheBroker, caller: User, number: Number) -> None:
    """Ends a run: pauses its unfinished tasks, and dismisses its pilots."""
    await broker.store.run(lambda tx: management.end_run(tx, broker, caller, find_own_bundle(tx, caller, number).id))


@router.post("/{number}/conclusion")
async def conclude(broker: TheBroker, caller: User, number: Number) -> None:
    """The run has seen every task end, and has brought the outputs home."""

    def job(tx: Tx) -> None:
        _set_concluded(tx, caller, number, True)
        release_inputs(tx, broker, find_own_bundle(tx, caller, number))

    await broker.store.run(job)


def _set_concluded(tx: Tx, caller: Caller, number: int, concluded: bool) -> None:
    own = sa.and_(bundles.c.id == number, bundles.c.owner_id == caller.user_id)
    if not tx.db.execute(bundles.update().where(own).values(concluded=concluded)).rowcount:
        raise NotFoundError(f"you have no bundle {number}")
