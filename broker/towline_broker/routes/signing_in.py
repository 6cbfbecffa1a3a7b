"""Signing in to the dashboard, and out."""

import asyncio
from contextlib import ExitStack

from fastapi import APIRouter, Request
from starlette.responses import Response

from towline_broker.accounts import ForbiddenError, signing_in
from towline_broker.routes.base import Json, TheBroker, User

router = APIRouter(prefix="/v1/dashboard", tags=["dashboard"])

# A hidden tab asks nothing, and its user expects to find the personal broker there after a short absence.
_ABSENCE_SECONDS = 900.0


@router.post("/codes")
async def issue_code(broker: TheBroker, caller: User, request: Request) -> Response:
    """For a link that signs one browser in."""
    _stay(request, signing_in.CODE_SECONDS)
    return Json(await broker.store.run(signing_in.issue_code, caller))


@router.post("/session")
async def sign_in(broker: TheBroker, caller: User, request: Request) -> Response:
    """Takes a code in place of a token, and ends it."""
    _require(request, signing_in.CODE_PREFIX, "a link's code")
    return Json(await broker.store.run(signing_in.trade_code, caller), headers={"Cache-Control": "no-store"})


@router.get("/session")
async def session(broker: TheBroker, caller: User, request: Request) -> Response:
    """Who is signed in, and the broker's time. It keeps a personal broker alive."""
    _stay(request, _ABSENCE_SECONDS)
    return Json({"user": caller.name, "admin": caller.admin, "now": await broker.store.run(lambda tx: tx.now)})


@router.delete("/session")
async def sign_out(broker: TheBroker, caller: User, request: Request) -> None:
    """Ends the dashboard's token."""
    _require(request, signing_in.DASHBOARD_PREFIX, "the dashboard's token")
    await broker.store.run(signing_in.sign_out, caller)


def _require(request: Request, prefix: str, what: str) -> None:
    if not request.headers["authorization"].split()[-1].startswith(prefix):
        raise ForbiddenError(f"this takes only {what}", fix="`towline dashboard` signs you in.")


def _stay(request: Request, seconds: float) -> None:
    """Keep a personal broker from leaving, as a request that lasted so long would."""
    serving = ExitStack()
    serving.enter_context(request.app.state.idle_clock.serving())
    asyncio.get_running_loop().call_later(seconds, serving.close)
