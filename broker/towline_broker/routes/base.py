"""What all routes share: who is calling, and how errors and JSON go out."""

import json
import time
from typing import Annotated, Any

from fastapi import Depends, Path, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from towline_broker.accounts import Caller, ForbiddenError, authenticate
from towline_broker.broker import Broker
from towline_broker.sites.driver import SiteDrivers
from towline_broker.store.writer import StoreError
from towline_core.errors import AccessError, InputError, NotFoundError, TowlineError

_ROLES = {"/v1/pilot/": "pilot", "/v1/agent/": "site"}
_STATUSES = ((NotFoundError, 404), (InputError, 400), (ForbiddenError, 403), (AccessError, 401), (StoreError, 507))


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        # Escaped, because file names that are not UTF-8 reach us as lone surrogates.
        return json.dumps(content, separators=(",", ":")).encode()


def error_response(error: TowlineError) -> Response:
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 409)
    return Json(
        {"cause": error.cause, "fix": error.fix}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None
    )


def blob_response(blob: Any) -> Response:
    if isinstance(blob, bytes):
        return Response(blob)
    response = FileResponse(blob, media_type="application/octet-stream")
    response.chunk_size = 1 << 20
    return response


class Activity:
    """When a user last wanted something, which keeps a personal broker alive."""

    def __init__(self) -> None:
        self.in_flight = 0
        self.last = time.monotonic()

    def idle_seconds(self) -> float:
        return 0.0 if self.in_flight else time.monotonic() - self.last


class Gatekeeper:
    """Checks the token before any body is read, so that no route can forget to."""

    def __init__(self, app: ASGIApp, broker: Broker, activity: Activity) -> None:
        self._app, self._broker, self._activity = app, broker, activity

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == "/healthz":
            return await self._app(scope, receive, send)
        headers = dict(scope["headers"])
        scheme, _, token = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        role = next((role for start, role in _ROLES.items() if scope["path"].startswith(start)), "user")
        try:
            caller = await self._broker.store.run(authenticate, token.strip() if scheme.lower() == "bearer" else "")
            if caller.role != role:
                raise ForbiddenError(f"this is a {caller.role}'s token, and a {role}'s is needed")
        except TowlineError as error:
            return await error_response(error)(scope, receive, send)
        scope["caller"] = caller
        if role == "pilot" or b"towline-passive" in headers:
            return await self._app(scope, receive, send)
        self._activity.in_flight += 1
        try:
            return await self._app(scope, receive, send)
        finally:
            self._activity.in_flight -= 1
            self._activity.last = time.monotonic()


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
