"""Who is calling, by the token that they show."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from towline_broker.store.prepared import Among, Prepared
from towline_broker.store.tables import tokens, users
from towline_broker.store.writer import Tx
from towline_core.errors import AccessError, NotFoundError
from towline_core.wording import moment

_LONGEST_NOTICE = 30 * 86400.0


class _Holder(NamedTuple):
    """A token, and from `name` on its user."""

    id: int
    role: str
    user_id: int
    created: float
    used: float | None
    expires: float | None
    revoked: float | None
    revoked_as: str | None
    replaces: int | None
    is_brokers: int
    name: str
    admin: int
    disabled: int


_HOLDERS = sa.select(*tokens.c[_Holder._fields[:-3]], *users.c[_Holder._fields[-3:]]).join(
    users, users.c.id == tokens.c.user_id
)
_BY_DIGEST = Prepared(_HOLDERS.where(tokens.c.digest == sa.bindparam("digest")))
_BY_ID = Prepared(_HOLDERS.where(tokens.c.id == sa.bindparam("token")))
_COUNT_GOOD = Prepared(
    _HOLDERS.with_only_columns(sa.func.count()).where(
        Among(tokens.c.id, "tokens"), tokens.c.revoked.is_(None), ~users.c.disabled
    )
)


@dataclass(frozen=True)
class Caller:
    token_id: int
    role: str  # user, site or pilot
    user_id: int
    name: str
    admin: bool
    is_brokers: bool = False  # the token is the login that the broker saves
    expires_in: float | None = None  # once it is time to warn of that


class ForbiddenError(AccessError):
    """The caller is known, but may not do this."""


def authenticate(tx: Tx, token: str) -> Caller:
    if not token:
        raise AccessError("this request carries no token", fix="Ask its admin for one, then use `towline login URL`.")
    row = _holding(_BY_DIGEST.rows(tx, digest=token_digest(token)), tx.now)
    if row.used is None and row.replaces:
        # Only now is it certain that the new token has arrived, so a lost answer locks nobody out.
        end_tokens(tx, tokens.c.id == row.replaces, f"was replaced by token {row.id}")
        tx.update(tokens, row.id, used=tx.now)
    recent_uses(tx)[row.id] = tx.now
    return Caller(row.id, row.role, row.user_id, row.name, bool(row.admin), bool(row.is_brokers), _notice(row, tx.now))


def recent_uses(tx: Tx) -> dict[int, float]:
    """By token, the times that have yet to be saved. A request that only reads must not need the disk to have room."""
    uses: dict[int, float] = tx.db.info.setdefault("token uses", {})
    return uses


def save_uses(tx: Tx) -> None:
    if uses := recent_uses(tx):
        rows = [{"token": token_id, "used": time} for token_id, time in uses.items()]
        tx.db.execute(tokens.update().where(tokens.c.id == sa.bindparam("token")), rows)
        uses.clear()


def confirm(tx: Tx, caller: Caller) -> None:
    """A request can be held open for long, and its token may have been revoked since it was let in."""
    holder = confirm_token(tx, caller.token_id)
    if caller.admin and not holder.admin:
        raise ForbiddenError(f"{caller.name} is no longer an admin")


def confirm_token(tx: Tx, token_id: int) -> _Holder:
    return _holding(_BY_ID.rows(tx, token=token_id), tx.now)


def refusals(tx: Tx, token_ids: Collection[int]) -> dict[int, AccessError]:
    """Take note that pilots have shown these tokens again, and say which no longer hold."""
    refused = {}
    if _COUNT_GOOD.rows(tx, tokens=list(token_ids))[0][0] < len(token_ids):
        for token_id in token_ids:
            try:
                confirm_token(tx, token_id)
            except AccessError as error:
                refused[token_id] = error
    recent_uses(tx).update({token_id: tx.now for token_id in token_ids if token_id not in refused})
    return refused


def end_tokens(tx: Tx, condition: sa.ColumnElement[bool], how: str) -> None:
    """Only these: `revocation` also sees to what was made with them. `how` completes "this token ..."."""
    tx.db.execute(tokens.update().where(condition, tokens.c.revoked.is_(None)).values(revoked=tx.now, revoked_as=how))


def find_user(tx: Tx, name: str) -> sa.Row[Any]:
    row = tx.db.execute(users.select().where(users.c.name == name)).first() if name.isprintable() else None
    if row is None:
        raise NotFoundError(f"there is no user {name}", fix="An admin's `towline user list` shows the users.")
    return row


def find_self_or_anyone(tx: Tx, caller: Caller, name: str | None) -> sa.Row[Any]:
    """The caller, unless an admin names someone else."""
    if name not in (None, caller.name) and not caller.admin:
        raise ForbiddenError(f"only an admin may do this for another user, and {caller.name} is not one")
    return find_user(tx, caller.name if name is None else name)


def token_digest(token: str) -> str:
    # Tokens are long and random, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _holding(found: Sequence[Any], now: float) -> _Holder:
    if not found:
        fix = "Ask its admin for one, then use `towline login URL`."
        raise AccessError("the broker does not know this token", fix=fix)
    row = _Holder(*found[0])
    if row.disabled:
        raise AccessError(f"the user {row.name} is disabled", fix=f"An admin can use `towline user enable {row.name}`.")
    if row.revoked is not None:
        raise AccessError(f"token {row.id} {row.revoked_as}, at {moment(row.revoked, now)}", fix=_renewal(row))
    if row.role == "user" and row.expires is not None and now >= row.expires:
        raise AccessError(f"token {row.id} expired at {moment(row.expires, now)}", fix=_renewal(row))
    return row


def _renewal(row: _Holder) -> str:
    if row.role != "user":
        return f"`towline {'pilot' if row.role == 'pilot' else 'site agent'}` gets a new one when it starts."
    if row.is_brokers:
        return "Unset TOWLINE_TOKEN if it is set. Otherwise stop the broker: it saves a new login when it starts."
    return f"An admin gives you a new one with `towline token create --user {row.name}`. Then use `towline login URL`."


def _notice(row: _Holder, now: float) -> float | None:
    if row.role != "user" or row.expires is None:
        return None
    left: float = row.expires - now
    return left if left < min(_LONGEST_NOTICE, (row.expires - row.created) / 4) else None
