"""Users, their groups, and the tokens that users and pilots show."""

import hashlib
import re
import secrets
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from towline_broker.store.tables import tokens, user_groups, users
from towline_broker.store.writer import Tx
from towline_core.errors import AccessError, InputError, NotFoundError

_NAME = re.compile(r"\w[\w.@-]{0,63}")
_BY_DIGEST = (
    sa.select(tokens.c.id, tokens.c.role, users.c.id, users.c.name, users.c.admin)
    .join(users, users.c.id == tokens.c.user_id)
    .where(tokens.c.digest == sa.bindparam("digest"))
)


@dataclass(frozen=True)
class Caller:
    token_id: int
    role: str  # user, site or pilot
    user_id: int
    name: str
    admin: bool


def authenticate(tx: Tx, token: str) -> Caller:
    row = tx.db.execute(_BY_DIGEST, {"digest": _digest(token)}).first()
    if row is None:
        cause = "the broker does not know this token" if token else "this request carries no token"
        raise AccessError(cause, fix="Ask its admin for one, then use `towline login URL`.")
    return Caller(*row)


class ForbiddenError(AccessError):
    """The caller is known, but may not do this."""


def issue_token(tx: Tx, role: str, user_id: int, **scope: Any) -> str:
    token = "tl_" + secrets.token_urlsafe(32)
    tx.insert(tokens, digest=_digest(token), role=role, user_id=user_id, created=tx.now, **scope)
    return token


def add_user(tx: Tx, name: str, *, admin: bool, group: str | None = None) -> str:
    """Gives the new user's token."""
    _check_name(name, "user")
    if tx.db.scalar(sa.select(users.c.id).where(users.c.name == name)):
        raise InputError(f"the user {name} exists already", fix="Choose another name.")
    user_id = tx.insert(users, name=name, admin=admin)
    set_user_group(tx, name, group)
    return issue_token(tx, "user", user_id)


def owner_token(tx: Tx, name: str, saved: str | None) -> str:
    """An admin token for whoever starts the broker: the saved one while it holds."""
    if saved and tx.db.execute(_BY_DIGEST, {"digest": _digest(saved)}).first():
        return saved
    first_admin = tx.db.scalar(sa.select(sa.func.min(users.c.id)).where(users.c.admin))
    if first_admin:
        return issue_token(tx, "user", first_admin)
    return add_user(tx, name if _NAME.fullmatch(name) else "admin", admin=True)


def set_user_group(tx: Tx, name: str, group: str | None) -> None:
    if group is not None:
        _check_name(group, "group")
    if not tx.db.execute(users.update().where(users.c.name == name).values(group_name=group)).rowcount:
        raise NotFoundError(f"there is no user {name}", fix="`towline usage` lists the users.")


def set_group_weight(tx: Tx, group: str, weight: float) -> None:
    _check_name(group, "group")
    tx.db.execute(user_groups.delete().where(user_groups.c.name == group))
    tx.db.execute(user_groups.insert().values(name=group, weight=weight))


def _check_name(name: str, kind: str) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(f"{name!r} cannot name a {kind}", fix="Use up to 64 letters, digits and . _ - @")


def _digest(token: str) -> str:
    # Tokens are long and random, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
