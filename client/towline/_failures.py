"""What went wrong with a call to a broker, as our errors. `source` is a login's, and decides the advice."""

import json
import ssl
from collections.abc import Sequence
from typing import Any

import httpx

from towline._brokers import UnwellError
from towline_core.errors import AccessError, InputError, NotFoundError, TowlineError, UnreachableError
from towline_wire.brokers import AWAY_STATUSES
from towline_wire.tls import PinError


class NoRoomError(TowlineError):
    """The broker's disk is full. The same call may work later."""


_ERRORS = {400: InputError, 401: AccessError, 403: AccessError, 404: NotFoundError, 413: InputError, 507: NoRoomError}
_UNSENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.PoolTimeout)
_LONGEST_BACK_OFF_SECONDS = 30
_FIXES = {
    "broker": "Start it again with `towline broker`, or use `towline logout` to go back to your personal broker.",
    "login": "Check that it is running, or use `towline logout` to go back to your personal broker.",
    "environment": "Check that it is running, and that TOWLINE_URL is right.",
    "personal": "Its log is broker.log in TOWLINE_HOME.",
}
_FIXES_BY_STATUS = {
    413: "A proxy before the broker limits the size of requests. Ask its admin to lift that limit.",
    429: "A proxy before the broker limits the rate of requests. Ask its admin to raise that limit.",
    500: "The broker's log has the details.",
}


class BusyError(TowlineError):
    """The broker, or a proxy before it, did nothing and wants to be asked later."""

    def __init__(self, refusal: TowlineError, retry_after: str) -> None:
        super().__init__(refusal.cause, fix=refusal.fix)
        self.pause = min(max(float(retry_after), 0.1), _LONGEST_BACK_OFF_SECONDS) if retry_after.isdecimal() else 1.0


class UnsentError(UnreachableError):
    """No connection came about."""


class UntrustedError(AccessError):
    """Its certificate is not the expected one. Another broker's may be."""


def refusal(url: str, reply: httpx.Response, source: str) -> TowlineError:
    try:
        said = json_of(reply)
        if reply.status_code in AWAY_STATUSES:
            return UnreachableError(f"the broker at {url} cannot serve: {said['cause']}", fix=said["fix"])
        kind = AccessError if "WWW-Authenticate" in reply.headers else _ERRORS.get(reply.status_code, TowlineError)
        return kind(said["cause"], fix=said["fix"])
    except (TowlineError, LookupError, TypeError):
        cause = f"{url} answered {reply.status_code} {reply.reason_phrase}"
    if reply.status_code in AWAY_STATUSES:
        return UnreachableError(cause, fix=_FIXES.get(source))
    return TowlineError(cause, fix=_FIXES_BY_STATUS.get(reply.status_code, "Check that this is a Towline broker."))


def failure(url: str, error: httpx.TransportError, source: str) -> TowlineError:
    if isinstance(error, UnwellError):
        return refusal(url, error.reply, source)
    cause: BaseException | None = error
    while cause and not isinstance(cause, PinError | ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if cause:
        fix = "Get its fingerprint from its admin, and give it with `towline login URL --pin`, or in TOWLINE_PIN."
        why = cause.verify_message if isinstance(cause, ssl.SSLCertVerificationError) else cause
        return UntrustedError(f"cannot trust the broker at {url}: {why}", fix=fix)
    said = str(error).rpartition("] ")[2] or type(error).__name__
    fix = _FIXES.get(source, "Check that it is running, and the URL: http or https, host and port.")
    kind = UnsentError if isinstance(error, _UNSENT) else UnreachableError
    return kind(f"cannot reach the broker at {url}: {said}", fix=fix)


def combined(failures: Sequence[TowlineError]) -> TowlineError:
    """One error that names each broker. It is worth trying again if any of them may come back."""
    passing = [each for each in failures if isinstance(each, UnreachableError)]
    cause = "; ".join(each.cause for each in failures)
    return UnreachableError(cause, fix=passing[0].fix) if passing else AccessError(cause, fix=failures[0].fix)


def json_of(reply: httpx.Response) -> Any:
    try:
        return json.loads(reply.read())
    except ValueError:
        raise TowlineError(f"{reply.url} did not answer as a Towline broker does", fix="Check the URL.") from None
