"""Claims that lapse unless their holder renews them: who is alive, and who sees to which duty."""

import os
import secrets
import socket
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from towline_broker.store.team_tables import claims
from towline_broker.store.writer import Tx

SITE = "site "  # and its id
RENEWAL_SECONDS = 2.0
_CLAIM_SECONDS = 10.0


def new_holder(role: str) -> str:
    return f"{secrets.token_hex(8)} the {role} on {socket.gethostname()}, process {os.getpid()}"


def describe_holder(tx: Tx, name: str) -> str | None:
    holder = tx.db.scalar(sa.select(claims.c.holder).where(claims.c.name == name, claims.c.until > tx.now))
    return holder.partition(" ")[2] if holder else None


def take(tx: Tx, name: str, holder: str) -> dict[str, Any] | None:
    """Gives the details that the last holder left, or None if another still holds it."""
    row = tx.db.execute(claims.select().where(claims.c.name == name)).first()
    if row and row.holder != holder and row.until > tx.now:
        return None
    details: dict[str, Any] = row.details if row else {}
    seize(tx, name, holder, details)
    return details


def seize(tx: Tx, name: str, holder: str, details: dict[str, Any]) -> None:
    tx.db.execute(claims.delete().where(claims.c.name == name))
    tx.db.execute(claims.insert().values(name=name, holder=holder, until=tx.now + _CLAIM_SECONDS, details=details))


def is_held_by(tx: Tx, name: str, holder: str) -> bool:
    return bool(tx.db.scalar(sa.select(claims.c.holder).where(claims.c.name == name)) == holder)


def renew(tx: Tx, holder: str) -> list[sa.Row[Any]]:
    """Also those that have lapsed, if nobody has taken them. Gives everybody's claims."""
    tx.db.execute(claims.update().where(claims.c.holder == holder).values(until=tx.now + _CLAIM_SECONDS))
    return list(tx.db.execute(claims.select()))


def release(tx: Tx, holder: str, names: Collection[str] | None = None) -> None:
    """All that it holds, unless some are named."""
    chosen = sa.true() if names is None else claims.c.name.in_(names)
    tx.db.execute(claims.update().where(claims.c.holder == holder, chosen).values(holder="", until=tx.now))


def held(tx: Tx) -> set[str]:
    return set(tx.db.scalars(sa.select(claims.c.name).where(claims.c.until > tx.now)))


def forget_lapsed(tx: Tx, prefix: str, seconds: float) -> None:
    tx.db.execute(claims.delete().where(claims.c.name.startswith(prefix), claims.c.until < tx.now - seconds))
