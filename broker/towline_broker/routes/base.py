"""What all routes share: who is calling, and how errors and JSON go out."""

import json
from typing import Annotated, Any

from fastapi import Depends, Path, Request
from starlette.responses import JSONResponse, Response

from towline_broker.accounts import Caller, ForbiddenError
from towline_broker.broker import Broker
from towline_broker.routes.bodies import StalledError, TooLargeError
from towline_broker.routes.rates import TooFastError
from towline_broker.sites.driver import SiteDrivers
from towline_broker.store.database import StoreDownError
from towline_broker.store.room import StoreError
from towline_broker.store.shelf import ShelfError
from towline_core.errors import AccessError, InputError, NotFoundError, TowlineError

_STATUSES = (
    (TooFastError, 429),
    (TooLargeError, 413),
    (StalledError, 408),
    (NotFoundError, 404),
    (InputError, 400),
    (ForbiddenError, 403),
    (AccessError, 401),
    ((StoreDownError, ShelfError), 503),
    (StoreError, 507),
)


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        # Escaped, because file names that are not UTF-8 reach us as lone surrogates.
        return json.dumps(content, separators=(",", ":")).encode()


def error_response(error: TowlineError) -> Response:
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 409)
    headers = {"Retry-After": str(error.retry_after)} if isinstance(error, TooFastError) else {}
    if isinstance(error, AccessError) and status != 403:
        headers["WWW-Authenticate"] = "Bearer"
    return Json({"cause": error.cause, "fix": error.fix}, status, headers)


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller


async def _admin(request: Request) -> Caller:
    caller = await _caller(request)
    if not caller.admin:
        raise ForbiddenError(f"only an admin may do this, and {caller.name} is not one", fix="Ask the broker's admin.")
    return caller


async def _drivers(request: Request) -> SiteDrivers:
    drivers: SiteDrivers = request.app.state.drivers
    return drivers


async def _broker(request: Request) -> Broker:
    return (await _drivers(request)).broker


TheBroker = Annotated[Broker, Depends(_broker)]
TheDrivers = Annotated[SiteDrivers, Depends(_drivers)]
User = Annotated[Caller, Depends(_caller)]
Admin = Annotated[Caller, Depends(_admin)]
Number = Annotated[int, Path(ge=0, lt=2**62)]
Digest = Annotated[str, Path(pattern="^[0-9a-f]{64}$")]
