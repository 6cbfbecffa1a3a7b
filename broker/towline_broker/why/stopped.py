"""Words for tasks that wait because of their owner's account."""

import sqlalchemy as sa

from towline_broker.accounts.quotas import storage_fix
from towline_broker.store.tables import IS_STOPPED, bundles, users
from towline_broker.store.writer import Tx
from towline_broker.why.reason import Reason
from towline_wire.units import format_size

_OWNER = sa.select(users).join(bundles, bundles.c.owner_id == users.c.id).where(IS_STOPPED)


def stopped(tx: Tx, bundle: int, count: int) -> list[Reason]:
    user = tx.db.execute(_OWNER.where(bundles.c.id == bundle)).first() if count else None
    if user is None:
        return []
    if user.disabled:
        fix = f"An admin can use `towline user enable {user.name}`."
        return [Reason("disabled", count, f"the user {user.name} is disabled", fix, stuck=True)]
    has, most = format_size(user.stored_bytes), format_size(user.max_stored)
    message = f"{user.name} has {has} stored, which is over the quota of {most}, so no further task starts"
    # Not stuck: a run frees its large outputs as they come home.
    return [Reason("quota", count, message, storage_fix(user.name))]
