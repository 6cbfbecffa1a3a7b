"""Add and list users, and put them in groups."""

import re
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from towline_broker.accounts import audit, quotas
from towline_broker.accounts.callers import Caller, authenticate, find_user
from towline_broker.accounts.issuing import DEFAULT_LIFETIME, issue_for
from towline_broker.store.tables import tokens, user_groups, users
from towline_broker.store.writer import Tx
from towline_core.errors import AccessError, InputError

_NAME = re.compile(r"\w[\w.@-]{0,63}")


def add_user(tx: Tx, name: str, *, admin: bool, group: str | None = None, by: Caller | None = None) -> str:
    """Gives the new user's token."""
    user_id = _insert_user(tx, by, name, admin, group)
    return issue_for(tx, by, "user", user_id, name="first", expires=tx.now + DEFAULT_LIFETIME)[1]


def owner_token(tx: Tx, name: str, saved: str | None) -> str:
    """An admin token for whoever starts the broker: the saved one while it holds. It never expires."""
    with suppress(AccessError):
        if saved and authenticate(tx, saved).is_brokers:
            return saved
    owner = tx.db.scalar(sa.select(tokens.c.user_id).where(tokens.c.is_brokers).limit(1))
    owner = owner or tx.db.scalar(sa.select(sa.func.min(users.c.id)).where(users.c.admin, ~users.c.disabled))
    owner = owner or _insert_user(tx, None, name if _NAME.fullmatch(name) else "admin", True, None)
    # An earlier one is somewhere else now, or lost. It becomes an ordinary token, which can be revoked.
    earlier = tokens.update().where(tokens.c.is_brokers, tokens.c.revoked.is_(None))
    tx.db.execute(earlier.values(is_brokers=False, expires=tx.now + DEFAULT_LIFETIME))
    return issue_for(tx, None, "user", owner, name="broker", is_brokers=True)[1]


def list_users(tx: Tx, caller: Caller, name: str | None = None) -> list[dict[str, Any]]:
    """All for an admin, and otherwise only the caller."""
    query = users.select().order_by(users.c.name)
    if only := name if caller.admin else caller.name:
        query = query.where(users.c.name == only)
    queued = quotas.queued_by_user(tx)
    return [
        {
            "user": row.name,
            "admin": row.admin,
            "disabled": row.disabled,
            "group": row.group_name,
            "queued": queued.get(row.id, 0),
            "max_queued": row.max_queued,
            "stored": row.stored_bytes,
            "max_stored": row.max_stored,
        }
        for row in tx.db.execute(query)
    ]


def set_user_group(tx: Tx, name: str, group: str | None) -> None:
    if group is not None:
        _check_name(group, "group")
    tx.update(users, find_user(tx, name).id, group_name=group)


def set_group_weight(tx: Tx, group: str, weight: float, by: Caller | None = None) -> None:
    _check_name(group, "group")
    audit.record(tx, by, "group set", group, weight=weight)
    tx.db.execute(user_groups.delete().where(user_groups.c.name == group))
    tx.db.execute(user_groups.insert().values(name=group, weight=weight))


def _insert_user(tx: Tx, by: Caller | None, name: str, admin: bool, group: str | None) -> int:
    _check_name(name, "user")
    if tx.db.scalar(sa.select(users.c.id).where(users.c.name == name)):
        fix = f"Choose another name. `towline token create --user {name}` gives that user a new token."
        raise InputError(f"the user {name} exists already", fix=fix)
    user_id = tx.insert(users, name=name, admin=admin, **quotas.defaults(tx))
    set_user_group(tx, name, group)
    audit.record(tx, by, "user add", name, about=user_id, admin=admin, group=group)
    return user_id


def _check_name(name: str, kind: str) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(f"{name!r} cannot name a {kind}", fix="Use up to 64 letters, digits and . _ - @")
