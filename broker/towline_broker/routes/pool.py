"""The pool: its users, pilots and limits."""

import math
from typing import Annotated, Any

from fastapi import APIRouter, Body
from pydantic import BaseModel
from starlette.responses import Response

from towline_broker import accounts
from towline_broker.accounts import Caller
from towline_broker.pilots.membership import issue_pilot_token
from towline_broker.routes.base import Admin, Json, TheBroker, User
from towline_broker.scheduling import demand
from towline_broker.scheduling.pool import Pool
from towline_broker.store.writer import Tx

router = APIRouter(prefix="/v1", tags=["pool"])


class NewUser(BaseModel):
    name: str
    admin: bool = False
    group: str | None = None


class PilotTerms(BaseModel):
    users: list[str] = []
    trusted: bool = False


@router.get("/me")
async def me(broker: TheBroker, caller: User) -> dict[str, Any]:
    return {"user": caller.name, "admin": caller.admin, "broker": broker.identity}


@router.post("/users")
async def add_user(broker: TheBroker, caller: Admin, user: NewUser) -> dict[str, str]:
    token = await broker.store.run(accounts.add_user, user.name, admin=user.admin, group=user.group)
    return {"user": user.name, "token": token}


@router.patch("/users/{name}")
async def set_user(
    broker: TheBroker, caller: Admin, name: str, group: Annotated[str | None, Body(embed=True)] = None
) -> None:
    await broker.store.run(accounts.set_user_group, name, group)


@router.put("/groups/{name}")
async def set_group(
    broker: TheBroker, caller: Admin, name: str, weight: Annotated[float, Body(embed=True, ge=1e-6, le=1e6)]
) -> None:
    await broker.store.run(accounts.set_group_weight, name, weight)


@router.get("/limits")
async def limits(broker: TheBroker, caller: User) -> dict[str, float]:
    return await broker.store.run(demand.load_limits)


@router.put("/limits/{name}")
async def set_limit(
    broker: TheBroker, caller: Admin, name: str, amount: Annotated[float | None, Body(embed=True, ge=0, le=1e18)] = None
) -> None:
    """No amount lifts the limit."""
    await broker.store.run(demand.set_limit, name, amount)
    broker.work_appeared.fire()


@router.post("/pilot-tokens")
async def pilot_token(broker: TheBroker, caller: User, terms: PilotTerms) -> str:
    return await broker.store.run(issue_pilot_token, caller, terms.users, terms.trusted)


@router.get("/pilots")
async def pilots(broker: TheBroker, caller: User) -> Response:
    return Json(await broker.store.run(_list_pilots, broker.pool, caller))


def _list_pilots(tx: Tx, pool: Pool, caller: Caller) -> list[dict[str, Any]]:
    return [
        {
            "pilot": session.id,
            "host": session.host,
            "site": session.offer.site,
            **session.offer.resources._asdict(),
            "busy_cpus": min(session.offer.resources.cpus, session.offer.resources.cpus - session.free.cpus),
            "time_left": None if session.deadline == math.inf else max(0.0, session.deadline - tx.now),
            "resting": session.resting,
            "silent_for": pool.clock - session.heard_at,
            "bundles": None if session.offer.terms.bundles is None else sorted(session.offer.terms.bundles),
        }
        for session in pool.sessions.values()
        if caller.admin
        or session.owner_id == caller.user_id
        or caller.name in (session.offer.terms.users or [caller.name])
    ]
