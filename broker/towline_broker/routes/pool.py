"""The pool: its groups, pilots and limits."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Query
from pydantic import BaseModel, Field
from starlette.responses import Response

from towline_broker import accounts
from towline_broker.accounts import audit
from towline_broker.pilots.listing import list_pilots
from towline_broker.pilots.membership import issue_pilot_token
from towline_broker.routes.base import Admin, Json, TheBroker, User
from towline_broker.scheduling import demand
from towline_broker.store.writer import Tx

router = APIRouter(prefix="/v1", tags=["pool"])


class PilotTerms(BaseModel):
    users: Annotated[list[Annotated[str, Field(max_length=64)]], Field(max_length=1000)] = []
    trusted: bool = False


@router.get("/me")
async def me(broker: TheBroker, caller: User) -> dict[str, Any]:
    """Whose token this is, and the broker's identity."""
    token = {"token": caller.token_id, "brokers_own": caller.is_brokers}
    return {"user": caller.name, "admin": caller.admin, "broker": broker.identity, **token}


@router.put("/groups/{name}")
async def set_group(
    broker: TheBroker, caller: Admin, name: str, weight: Annotated[float, Body(embed=True, ge=1e-6, le=1e6)]
) -> None:
    """Sets a group's weight for fair share. Only for an admin."""
    await broker.store.run(accounts.set_group_weight, name, weight, caller)


@router.get("/limits")
async def limits(broker: TheBroker, caller: User) -> dict[str, float]:
    """The amount of each concurrency limit."""
    return await broker.store.run(demand.load_limits)


@router.put("/limits/{name}")
async def set_limit(
    broker: TheBroker, caller: Admin, name: str, amount: Annotated[float | None, Body(embed=True, ge=0, le=1e18)] = None
) -> None:
    """No amount lifts the limit."""

    def job(tx: Tx) -> None:
        audit.record(tx, caller, "limit set", name.lower(), amount=amount)
        demand.set_limit(tx, name, amount)

    await broker.store.run(job)
    broker.work_appeared.fire()


@router.post("/pilot-tokens")
async def pilot_token(broker: TheBroker, caller: User, terms: PilotTerms) -> str:
    """Gives a token for a pilot that is started by hand."""
    return await broker.store.run(issue_pilot_token, caller, terms.users, terms.trusted)


@router.get("/pilots")
async def pilots(
    broker: TheBroker, caller: User, site: str | None = None, limit: Annotated[int | None, Query(ge=1)] = None
) -> Response:
    """The connected pilots that the caller may see."""
    return Json(await broker.store.run(list_pilots, broker.pool, caller, site, limit))
