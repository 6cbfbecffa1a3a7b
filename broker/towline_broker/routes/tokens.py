"""Listing, making, rotating and revoking tokens."""

import math
from dataclasses import asdict
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import Response

from towline_broker.accounts import Caller, issuing, revocation
from towline_broker.accounts.standing import hold_bundles
from towline_broker.routes.base import Json, Number, TheBroker, TheDrivers, User
from towline_broker.sites.driver import SiteDrivers
from towline_core.errors import InputError

router = APIRouter()  # a part of `users.router`

_TOKENS_PER_PAGE = 500


class Lifetime(BaseModel):
    model_config = ConfigDict(extra="forbid")
    lifetime: Annotated[float, Field(ge=1, le=1e10)] | Literal["never"] | None = None

    @property
    def seconds(self) -> float | None:
        return math.inf if self.lifetime == "never" else self.lifetime


class NewToken(Lifetime):
    user: str | None = None  # None: the caller
    name: str | None = None
    metrics: bool = False  # it is good for nothing else


class Revoking(BaseModel):
    """Either one token, or all of one user's."""

    model_config = ConfigDict(extra="forbid")
    token: Annotated[int, Field(ge=0, lt=2**62)] | None = None
    user: str | None = None
    stolen_for: Annotated[float, Field(ge=0, le=1e12)] | None = None  # seconds


@router.get("/tokens")
async def list_tokens(
    broker: TheBroker,
    caller: User,
    user: str | None = None,
    ended: bool = False,
    after: Annotated[int, Query(ge=0, lt=2**62)] = 0,
) -> Response:
    """A page, by id. An admin gets everyone's."""
    page = await broker.store.run(
        issuing.list_tokens, caller, user, with_ended=ended, after=after, limit=_TOKENS_PER_PAGE
    )
    return Json(page)


@router.post("/tokens")
async def create(broker: TheBroker, caller: User, token: NewToken) -> Response:
    """Gives a new token, which cannot be shown again."""
    asked = (token.user, token.name, token.seconds)
    return Json(await broker.store.run(issuing.create_token, caller, *asked, for_metrics=token.metrics))


@router.post("/tokens/{number}/rotation")
async def rotate(broker: TheBroker, caller: User, number: Number, new: Lifetime) -> Response:
    """Gives a new token, whose first use ends the old one."""
    return Json(await broker.store.run(issuing.rotate_token, caller, number, new.seconds))


@router.post("/revocations")
async def revoke(drivers: TheDrivers, caller: User, what: Revoking) -> Response:
    """Ends one token, or all of a user's."""
    broker = drivers.broker
    if what.token is not None and what.user is None:
        done = await broker.store.run(revocation.revoke_token, broker, caller, what.token, what.stolen_for)
    elif what.user is not None and what.token is None:
        done = await broker.store.run(revocation.revoke_all, broker, caller, what.user, what.stolen_for)
    else:
        raise InputError("give either a token or a user")
    why = "it was submitted with a token that may have been stolen; release it only if you know it"
    return Json(await complete(drivers, caller, done, why))


async def complete(drivers: SiteDrivers, caller: Caller, done: revocation.Revocation, why_held: str) -> dict[str, Any]:
    """Do what cannot be part of one transaction: answer the agents' parked requests, and hold tasks page by page."""
    for site_id in done.agents:
        drivers.part_with_agent(site_id)
    held = await hold_bundles(drivers.broker, caller, done.held_bundles, why_held)
    return {**asdict(done), "agents": len(done.agents), "held_bundles": held}
