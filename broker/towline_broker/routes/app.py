"""The web application."""

from functools import cache, partial
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp

from towline_broker.pilots.desk import SyncDesk
from towline_broker.routes import (
    agents,
    attempts,
    bundles,
    dashboard,
    drafts,
    growing,
    live,
    metrics,
    operations,
    parents,
    pilots,
    pool,
    purges,
    runs,
    shell,
    signing_in,
    sites,
    underway,
    usage,
    users,
)
from towline_broker.routes.base import Json, TheBroker, error_response
from towline_broker.routes.document import describe
from towline_broker.routes.gate import Gatekeeper
from towline_broker.routes.idleness import IdleClock
from towline_broker.settings import RequestLimits
from towline_broker.sites.driver import SiteDrivers
from towline_core.errors import InputError, TowlineError
from towline_wire.brokers import HEALTH_ROUTE

# FastAPI would hand requests that fail, with what they hold, to any collector that the environment names.
_NO_TELEMETRY: Any = dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False)
# Their routes are taken as they are: `include_router` would build each again, and slow every request.
_MODULES = (
    agents,
    attempts,
    bundles,
    dashboard,
    drafts,
    growing,
    live,
    metrics,
    operations,
    parents,
    pool,
    purges,
    runs,
    shell,
    signing_in,
    sites,
    underway,
    usage,
    users,
)


def create_app(drivers: SiteDrivers, idle_clock: IdleClock, limits: RequestLimits) -> FastAPI:
    class GatedApp(FastAPI):
        def build_middleware_stack(self) -> ASGIApp:
            # Outside even the framework's own layers, which a sync can then do without.
            return Gatekeeper(super().build_middleware_stack(), drivers.broker.store, idle_clock, limits)

    app = GatedApp(
        title="Towline",
        version="1",
        routes=[*pilots.routes, *(route for module in _MODULES for route in module.router.routes)],
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry=_NO_TELEMETRY,
    )
    app.openapi = cache(partial(describe, app))  # type: ignore[method-assign]
    app.state.drivers, app.state.desk = drivers, SyncDesk(drivers.broker)
    app.state.idle_clock = idle_clock
    app.add_api_route(HEALTH_ROUTE, _health)
    app.add_exception_handler(TowlineError, _on_error)
    app.add_exception_handler(RequestValidationError, _on_invalid)
    app.add_exception_handler(ClientDisconnect, _on_disconnect)
    return app


async def _health(broker: TheBroker) -> Response:
    """It runs no job, so that a broker that is only busy still answers at once."""
    if not broker.store.is_up:
        return Json({"cause": "the broker cannot reach its database", "fix": "It goes on once that is back."}, 503)
    return Json({"status": "ok"})


async def _on_error(request: Request, error: Any) -> Response:
    return error_response(error)


async def _on_invalid(request: Request, error: Any) -> Response:
    first = error.errors()[0]
    return error_response(InputError(f"{first['loc'][-1]}: {first['msg']}"))


async def _on_disconnect(request: Request, error: Any) -> Response:
    return Response(status_code=400)
