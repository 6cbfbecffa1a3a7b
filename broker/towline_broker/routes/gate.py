"""What every request passes before any route sees it: its token, its caller's rate, and its body's limits."""

import time
from contextlib import nullcontext

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from towline_broker.accounts.callers import Caller, ForbiddenError, confirm
from towline_broker.routes.base import error_response
from towline_broker.routes.bodies import USUAL, BodyRules, check_size, checked_json, read_body
from towline_broker.routes.callers import Callers
from towline_broker.routes.idleness import IdleClock
from towline_broker.routes.metrics import METRICS_ROUTE
from towline_broker.routes.pilots import FREQUENT
from towline_broker.routes.purposes import check_purpose, is_open
from towline_broker.routes.rates import Allowance
from towline_broker.settings import RequestLimits
from towline_broker.store.writer import Store
from towline_core.errors import AccessError, InputError, TowlineError
from towline_wire.units import KB

_ROLES = {"/v1/pilot/": "pilot", "/v1/agent/": "site"}
# Of a pilot's call or a file's transfer. Honest work makes many of these, one for each sync or file.
_LIGHT_COST = 0.1
_LARGEST_BODIES_AT_ONCE = 4
# A body that is slower than this may have been held back until after its token was revoked.
_TRUSTED_SECONDS = 0.5
# Up to this size, a pilot's frequent call is read before the store has seen its known token again.
_SMALL_CALL = 256 * KB


class Gatekeeper:
    """Checks the token before any body is read, so that no route can forget to. `FREQUENT` calls alone do it later."""

    def __init__(self, app: ASGIApp, store: Store, idle_clock: IdleClock, limits: RequestLimits) -> None:
        self._app, self._store, self._idle_clock = app, store, idle_clock
        self._rules = BodyRules(limits.size)
        self._callers = Callers(store, limits.rate, _LARGEST_BODIES_AT_ONCE * self._rules.largest)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or is_open(scope["method"], scope["path"]):
            return await self._app(scope, receive, send)
        try:
            await self._admit(scope, receive, send)
        except TowlineError as error:
            await error_response(error)(scope, receive, send)
        except ClientDisconnect:
            pass

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        scheme, _, token = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        if scope["path"] in FREQUENT and scope["method"] == "POST" and b"transfer-encoding" not in headers:
            size = int(headers.get(b"content-length", 0))
            if size <= _SMALL_CALL:
                await self._answer_directly(scope, receive, send, token, size)
                return
        role = role_for(scope["path"])
        cost = _LIGHT_COST if role == "pilot" or "/blobs/" in scope["path"] else 1.0
        is_scrape = scope["path"] == METRICS_ROUTE
        caller, allowance = await (
            self._callers.admit_scraper(token) if is_scrape else self._callers.admit(token, cost)
        )
        _check_role(caller, role)
        check_purpose(token, scope["method"], scope["path"])
        scope["caller"] = caller
        if caller.expires_in is not None:
            send = _warning_of_expiry(send, caller.expires_in)
        is_passive = role == "pilot" or is_scrape or b"towline-passive" in headers
        with nullcontext() if is_passive else self._idle_clock.serving():
            await self._pass_on(scope, receive, send, headers, allowance)

    async def _answer_directly(self, scope: Scope, receive: Receive, send: Send, token: str, size: int) -> None:
        """The same checks and the same work as its route's. The framework's layers would cost as much again."""
        caller, allowance = await self._callers.admit(token, _LIGHT_COST, checked_later=True)
        _check_role(caller, "pilot")
        try:
            with allowance.holding(size):
                body = checked_json(await read_body(receive, USUAL), USUAL, numbers=False)
                reply = await FREQUENT[scope["path"]](scope["app"].state, caller, body)
        except (AccessError, InputError):
            self._callers.forget(token)
            await self._store.run(confirm, caller)
            raise
        headers = [(b"content-length", b"%d" % len(reply)), (b"content-type", b"application/json")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": reply})

    async def _pass_on(
        self, scope: Scope, receive: Receive, send: Send, headers: dict[bytes, bytes], allowance: Allowance
    ) -> None:
        rule = self._rules.find(scope["method"], scope["path"])
        if rule.limit is None:
            await self._app(scope, receive, send)
            return
        size = rule.limit if b"transfer-encoding" in headers else int(headers.get(b"content-length", 0))
        check_size(size, rule)
        with allowance.holding(size):
            began, caller = time.monotonic(), scope["caller"]
            body = checked_json(await read_body(receive, rule), rule, numbers=caller.role != "pilot")
            if time.monotonic() - began > _TRUSTED_SECONDS:
                await self._store.run(confirm, caller)
            await self._app(scope, _replaying(body, receive), send)


def role_for(path: str) -> str:
    """Whose token a path needs."""
    return next((role for start, role in _ROLES.items() if path.startswith(start)), "user")


def _check_role(caller: Caller, role: str) -> None:
    if caller.role != role:
        raise ForbiddenError(f"this is a {caller.role}'s token, and a {role}'s is needed")


def _warning_of_expiry(send: Send, seconds: float) -> Send:
    async def send_with_warning(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], (b"towline-token-expires-in", b"%d" % seconds)]
        await send(message)

    return send_with_warning


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
