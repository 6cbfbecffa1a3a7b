"""Site agents: a user enrols one, and it then asks for calls with a token that is good for nothing else."""

import asyncio
from dataclasses import astuple
from typing import Annotated, Any

import msgspec
import sqlalchemy as sa
from fastapi import APIRouter, Body, Request
from starlette.responses import Response

from towline_broker.accounts import Caller
from towline_broker.accounts.callers import confirm, end_tokens
from towline_broker.forecasts import keeping
from towline_broker.forecasts.sources import first_reading
from towline_broker.routes.base import Json, TheDrivers, User
from towline_broker.sites import allocations, management
from towline_broker.sites.channels import absent_agent
from towline_broker.sites.driver import SiteDrivers
from towline_broker.sites.registry import KnownSite
from towline_broker.sites.situation import open_allocations
from towline_broker.store.tables import tokens
from towline_broker.store.writer import Tx
from towline_core.errors import AccessError, InputError
from towline_core.forecast_reading import Reading
from towline_core.site import SiteSpec
from towline_sites.calls import Answer

router = APIRouter(prefix="/v1", tags=["agents"])


@router.post("/site-agents")
async def enrol(
    drivers: TheDrivers,
    caller: User,
    site: Annotated[dict[str, Any], Body()],
    sudo_rule: Annotated[str | None, Body()] = None,
) -> str:
    """Gives the agent's token. The broker runs no command for such a site."""
    broker, sent = drivers.broker, site.pop("reading", None)
    spec = SiteSpec.from_dict(site)
    arrival = await first_reading(caller, spec, sent, has_agent=True)

    def job(tx: Tx) -> tuple[int, str]:
        site_id, token = management.enrol_agent(tx, broker, caller, spec, sudo_rule)
        keeping.begin(tx, broker, site_id, arrival)
        return site_id, token

    site_id, token = await broker.store.run(job)
    drivers.part_with_agent(site_id, is_replaced=True)
    return token


@router.get("/agent/gate")
async def gate(drivers: TheDrivers) -> list[str | None]:
    """A URL and a pin, by which an agent on the broker's own machine can offer TLS to its pilots."""
    return list(astuple(await drivers.addresses.for_relays()))


@router.get("/agent/call")
async def next_call(drivers: TheDrivers, caller: User, request: Request, latest: str | None = None) -> Response:
    """Waits for the next thing that the site's driver asks of this agent."""
    site = await drivers.broker.store.run(_site_of, drivers, caller)
    asking = asyncio.ensure_future(drivers.agent(site.id).next_call(latest))
    leaving = asyncio.ensure_future(_disconnection(request))
    await asyncio.wait([asking, leaving], return_when=asyncio.FIRST_COMPLETED)
    leaving.cancel()
    return Json(None if asking.cancel() else msgspec.to_builtins(asking.result()))


@router.post("/agent/answer")
async def answer(drivers: TheDrivers, caller: User, answer: dict[str, Any]) -> None:
    """What came of the call that the agent was given."""
    site = await drivers.broker.store.run(_site_of, drivers, caller)
    try:
        drivers.agent(site.id).take_answer(msgspec.convert(answer, Answer))
    except msgspec.ValidationError as error:
        raise InputError(f"this is not an agent's answer: {error}") from None
    await drivers.broker.store.run(lambda tx: None)  # which passes it on, if another process drives the site


@router.put("/agent/forecast")
async def send_forecast(drivers: TheDrivers, caller: User, reading: dict[str, Any]) -> None:
    """What the forecast file of the agent's site now says."""
    broker, checked = drivers.broker, Reading.from_dict(reading)
    await broker.store.run(lambda tx: keeping.take_sent(tx, broker, _site_of(tx, drivers, caller), checked))


@router.delete("/agent/token")
async def leave(drivers: TheDrivers, caller: User) -> int:
    """Gives the number of allocations that it leaves behind."""

    def job(tx: Tx) -> tuple[int, int]:
        site = _site_of(tx, drivers, caller)
        end_tokens(tx, tokens.c.id == caller.token_id, "was given up by its agent")
        allocations.record_outage(tx, site.id, absent_agent(site.spec.name))
        return site.id, len(open_allocations(tx, site.id))

    site_id, left = await drivers.broker.store.run(job)
    drivers.part_with_agent(site_id)
    return left


async def _disconnection(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _site_of(tx: Tx, drivers: SiteDrivers, caller: Caller) -> KnownSite:
    confirm(tx, caller)
    site_id = tx.db.scalar(sa.select(tokens.c.site_id).where(tokens.c.id == caller.token_id))
    site = drivers.broker.sites.all(tx).get(site_id or 0)
    if site is None or (site.mode == "removed" and not open_allocations(tx, site.id)):
        raise AccessError("this site has been removed")
    return site
