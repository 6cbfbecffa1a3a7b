"""How many of a bundle's tasks are in each state, without a look at any task."""

import sqlalchemy as sa

from towline_broker.store.tables import task_groups
from towline_broker.store.writer import Tx
from towline_core.lifecycle import State

_STATE_SUMS = [sa.func.sum(task_groups.c[state.label]) for state in State]
_STATES = sa.select(*_STATE_SUMS).where(task_groups.c.bundle_id == sa.bindparam("bundle"))


def state_counts(tx: Tx, bundle_id: int) -> dict[str, int]:
    counts = tx.db.execute(_STATES, {"bundle": bundle_id}).one()
    return {state.label: count for state, count in zip(State, counts, strict=True) if count}
