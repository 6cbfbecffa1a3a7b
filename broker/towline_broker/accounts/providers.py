"""What the owner of a site or a pilot adds to its terms."""

from dataclasses import replace

import sqlalchemy as sa

from towline_broker.scheduling.offers import Terms
from towline_broker.store.tables import consents, users
from towline_broker.store.writer import Tx

_PROVIDER = sa.select(users.c.name, users.c.admin).where(users.c.id == sa.bindparam("provider"))
_ACCEPTING = (
    sa.select(users.c.name)
    .join(consents, consents.c.user_id == users.c.id)
    .where(consents.c.provider_id == sa.bindparam("provider"))
)


def provided_by(tx: Tx, provider_id: int, terms: Terms) -> Terms:
    name, is_admin = tx.db.execute(_PROVIDER, {"provider": provider_id}).one()
    accepted_by = None if is_admin else frozenset({name, *tx.db.scalars(_ACCEPTING, {"provider": provider_id})})
    return replace(terms, provider=name, accepted_by=accepted_by)
