"""The random ids that a store keeps: its identity, for good, and its epoch, until a restore."""

import secrets

import sqlalchemy as sa

from towline_broker.store.tables import settings
from towline_broker.store.writer import Tx


def lasting_id(tx: Tx, name: str) -> str:
    value: str | None = tx.db.scalar(sa.select(settings.c.value).where(settings.c.name == name))
    if value is None:
        value = secrets.token_hex(8)
        tx.db.execute(settings.insert().values(name=name, value=value))
    return value
