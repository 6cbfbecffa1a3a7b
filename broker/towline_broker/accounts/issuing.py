"""Make, list and rotate tokens."""

import math
import secrets
from typing import Any

import sqlalchemy as sa

from towline_broker.accounts import audit
from towline_broker.accounts.callers import (
    Caller,
    ForbiddenError,
    end_tokens,
    find_self_or_anyone,
    recent_uses,
    token_digest,
)
from towline_broker.accounts.retirement import HAS_PILOT
from towline_broker.store.tables import allocations, pilots, sites, tokens, users
from towline_broker.store.writer import Tx
from towline_core.errors import InputError, NotFoundError, TowlineError
from towline_wire.units import format_duration

DEFAULT_LIFETIME = 365 * 86400.0
METRICS_PREFIX = "tlm_"

_MOST_USER_TOKENS = 100
# The prefix limits it. The terms tell of that later, when only its digest is left.
_FOR_METRICS: dict[str, Any] = {"prefix": METRICS_PREFIX, "terms": {"purpose": "metrics"}}

_c = tokens.c
_LATEST_HOST = (
    sa.select(pilots.c.host).where(pilots.c.token_id == _c.id).order_by(pilots.c.id.desc()).limit(1).scalar_subquery()
)
_DESCRIBED = (
    sa.select(tokens, users.c.name.label("user"), HAS_PILOT.label("has_pilot"))
    .add_columns(sa.func.coalesce(_c.name, sites.c.name, _LATEST_HOST).label("label"))
    .join(users, users.c.id == _c.user_id)
    .outerjoin(allocations, allocations.c.id == _c.allocation_id)
    .outerjoin(sites, sites.c.id == sa.func.coalesce(_c.site_id, allocations.c.site_id))
)


def issue_token(tx: Tx, role: str, user_id: int, **scope: Any) -> str:
    return _insert(tx, role, user_id, **scope)[1]


def issue_for(tx: Tx, caller: Caller | None, role: str, user_id: int, **scope: Any) -> tuple[int, str]:
    """Gives its id and its secret. Revoking the caller's token will reach it."""
    token_id, secret = _insert(tx, role, user_id, **{"parent_id": caller and caller.token_id, **scope})
    action = "token rotate" if "replaces" in scope else "token create"
    told = {key: scope[key] for key in ("name", "replaces") if scope.get(key)} | scope.get("terms", {})
    audit.record(tx, caller, action, token_id, about=user_id, role=role, **told)
    return token_id, secret


def create_token(
    tx: Tx, caller: Caller, user: str | None, name: str | None, lifetime: float | None, *, for_metrics: bool = False
) -> dict[str, Any]:
    """An infinite lifetime never ends, and None is the default one."""
    holder = find_self_or_anyone(tx, caller, user)
    if for_metrics and not holder.admin:
        raise ForbiddenError(f"only an admin may read the metrics, and {holder.name} is not one")
    if name is not None and not (name.isprintable() and 0 < len(name) <= 64):
        raise InputError(f"{name[:80]!r} cannot name a token", fix="Use 1 to 64 printable characters.")
    check_token_count(tx, caller, holder.id)
    purpose = _FOR_METRICS if for_metrics else {}
    return _issue_to_user(tx, caller, holder.id, name=name, expires=_expiry(tx, caller, lifetime), **purpose)


def check_token_count(tx: Tx, caller: Caller, user_id: int) -> None:
    held = sa.select(sa.func.count()).where(_c.user_id == user_id, _c.role == "user", _holds(tx))
    if not caller.admin and tx.db.execute(held).scalar_one() >= _MOST_USER_TOKENS:
        fix = "`towline token list` shows them, and `towline token revoke ID` ends one."
        raise TowlineError(f"you have {_MOST_USER_TOKENS} tokens, which is the most", fix=fix)


def rotate_token(tx: Tx, caller: Caller, token_id: int, lifetime: float | None) -> dict[str, Any]:
    """The old one holds until the new one is first used. By default the new one gets the old one's lifetime."""
    old = find_token(tx, caller, token_id)
    if old.role != "user":
        raise InputError(f"token {old.id} is a {old.role}'s", fix="Revoke it, and start the pilot or agent again.")
    if (state := _state(tx, old)) != "active":
        raise InputError(f"token {old.id} is {state}", fix="Use `towline token create`.")
    if old.is_brokers and (old.id != caller.token_id or lifetime not in (None, math.inf)):
        fix = "Use a plain `towline token rotate`, in the broker's own TOWLINE_HOME."
        raise InputError(f"token {old.id} is the broker's own login, which never expires", fix=fix)
    if lifetime is None:
        lifetime = math.inf if old.expires is None else old.expires - old.created
        lifetime = lifetime if caller.admin else min(lifetime, DEFAULT_LIFETIME)
    end_tokens(tx, _c.replaces == old.id, "was overtaken by a later rotation")
    kept = {"name": old.name, "is_brokers": old.is_brokers, "replaces": old.id}
    kept |= _FOR_METRICS if _is_for_metrics(old) else {}
    return _issue_to_user(tx, caller, old.user_id, expires=_expiry(tx, caller, lifetime), **kept)


def find_token(tx: Tx, caller: Caller, token_id: int) -> sa.Row[Any]:
    row = tx.db.execute(_DESCRIBED.where(_c.id == token_id)).first()
    if row is None or not (caller.admin or row.user_id == caller.user_id):
        raise NotFoundError(f"you have no token {token_id}", fix="`towline token list` shows the tokens.")
    return row


def list_tokens(
    tx: Tx, caller: Caller, user: str | None, *, with_ended: bool, after: int, limit: int
) -> list[dict[str, Any]]:
    """A page. Those of pilots that are not in the pool count as ended here, though they may come back."""
    query = _DESCRIBED.where(_c.id > after).order_by(_c.id).limit(limit)
    if user is not None or not caller.admin:
        query = query.where(_c.user_id == find_self_or_anyone(tx, caller, user).id)
    if not with_ended:
        query = query.where(_holds(tx), (_c.role != "pilot") | HAS_PILOT | _LATEST_HOST.is_(None))
    return [describe(tx, caller, row) for row in tx.db.execute(query)]


def describe(tx: Tx, caller: Caller, row: sa.Row[Any]) -> dict[str, Any]:
    return {
        "id": row.id,
        "user": row.user,
        "role": "metrics" if _is_for_metrics(row) else row.role,
        "name": row.label,
        "state": _state(tx, row),
        "created": row.created,
        "used": recent_uses(tx).get(row.id, row.used),
        "expires": None if row.has_pilot else row.expires,
        "made_with": row.parent_id,
        "current": row.id == caller.token_id,
        "brokers_own": row.is_brokers,
    }


def _insert(tx: Tx, role: str, user_id: int, prefix: str = "tl_", **scope: Any) -> tuple[int, str]:
    secret = prefix + secrets.token_urlsafe(32)
    return tx.insert(tokens, digest=token_digest(secret), role=role, user_id=user_id, created=tx.now, **scope), secret


def _issue_to_user(tx: Tx, caller: Caller, user_id: int, **scope: Any) -> dict[str, Any]:
    token_id, secret = issue_for(tx, caller, "user", user_id, **scope)
    return {**describe(tx, caller, find_token(tx, caller, token_id)), "token": secret}


def _expiry(tx: Tx, caller: Caller, lifetime: float | None) -> float | None:
    lifetime = DEFAULT_LIFETIME if lifetime is None else lifetime
    if lifetime > DEFAULT_LIFETIME and not caller.admin:
        cause = f"only an admin may make a token that lasts over {format_duration(DEFAULT_LIFETIME)}"
        raise ForbiddenError(cause, fix="Give a shorter --lifetime, and renew it with `towline token rotate`.")
    return None if lifetime == math.inf else tx.now + lifetime


def _is_for_metrics(row: sa.Row[Any]) -> bool:
    return bool(row.terms == _FOR_METRICS["terms"])


def _holds(tx: Tx) -> sa.ColumnElement[bool]:
    return _c.revoked.is_(None) & ((_c.role != "user") | _c.expires.is_(None) | (_c.expires > tx.now))


def _state(tx: Tx, row: sa.Row[Any]) -> str:
    if row.revoked is not None:
        return "revoked"
    if row.role == "pilot":
        return "active" if row.has_pilot else "idle"
    return "expired" if row.expires is not None and row.expires <= tx.now else "active"
