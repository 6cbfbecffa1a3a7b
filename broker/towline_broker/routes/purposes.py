"""Which requests need no token, and which ones a token with one purpose is good for."""

import re

from towline_broker.accounts.callers import ForbiddenError
from towline_broker.accounts.issuing import METRICS_PREFIX
from towline_broker.accounts.signing_in import CODE_PREFIX, DASHBOARD_PREFIX
from towline_broker.routes.metrics import METRICS_ROUTE
from towline_wire.brokers import HEALTH_ROUTE

_OF_CODE = re.compile("POST /v1/dashboard/session")
_OF_DASHBOARD = re.compile(
    r"GET /v1/(dashboard/.+|sites(/.+)?|pilots|usage(/report)?|bundles)"
    r"|GET /v1/bundles/\d+/(why|advice|blobs/\w+|tasks/\d+/(streams|live))"
    r"|POST /v1/bundles/\d+/actions/\w+"
    r"|DELETE /v1/dashboard/session"
)


def is_open(method: str, path: str) -> bool:
    return path == HEALTH_ROUTE or (method in ("GET", "HEAD") and (path == "/" or path.startswith("/static/")))


def check_purpose(token: str, method: str, path: str) -> None:
    """For a token that the store knows. Its digest covers its prefix, so that cannot be changed."""
    if token.startswith(CODE_PREFIX) and not _OF_CODE.fullmatch(f"{method} {path}"):
        raise ForbiddenError("this is a link's code, which only signs in to the dashboard", fix="Open the link.")
    if token.startswith(METRICS_PREFIX) and path != METRICS_ROUTE:
        raise ForbiddenError(f"this token only reads {METRICS_ROUTE}", fix="Use one that was made without --metrics.")
    if token.startswith(DASHBOARD_PREFIX) and not _OF_DASHBOARD.fullmatch(f"{method} {path}"):
        fix = "Use the `towline` command."
        raise ForbiddenError("the dashboard's token may only look, cancel, hold, release and retry", fix=fix)
