"""Sign a browser in: a link's code is traded, once, for the dashboard's token. Both are rows among a user's tokens."""

from typing import Any

from towline_broker.accounts import audit
from towline_broker.accounts.callers import Caller, end_tokens
from towline_broker.accounts.issuing import check_token_count, issue_for
from towline_broker.store.tables import tokens
from towline_broker.store.writer import Tx

CODE_PREFIX, DASHBOARD_PREFIX = "tlc_", "tld_"

CODE_SECONDS = 300.0  # enough to forward a port, with a second factor
_TOKEN_SECONDS = 12 * 3600.0


def issue_code(tx: Tx, caller: Caller) -> dict[str, Any]:
    check_token_count(tx, caller, caller.user_id)
    return {"code": _issue(tx, caller, CODE_PREFIX, "dashboard link", CODE_SECONDS), "expires_in": CODE_SECONDS}


def trade_code(tx: Tx, caller: Caller) -> dict[str, Any]:
    """Issuing checks the code once more, so of two who race with it, one is refused."""
    token = _issue(tx, caller, DASHBOARD_PREFIX, "dashboard", _TOKEN_SECONDS)
    end_tokens(tx, tokens.c.id == caller.token_id, "was a link's code, and was used")
    return {"token": token}


def sign_out(tx: Tx, caller: Caller) -> None:
    audit.record(tx, caller, "token revoke", caller.token_id)
    end_tokens(tx, tokens.c.id == caller.token_id, "was signed out")


def _issue(tx: Tx, caller: Caller, prefix: str, name: str, seconds: float) -> str:
    return issue_for(tx, caller, "user", caller.user_id, prefix=prefix, name=name, expires=tx.now + seconds)[1]
