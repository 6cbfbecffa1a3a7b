"""How a bundle stands with its `finish_by`."""

from typing import NamedTuple

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.scheduling.demand import Demand
from towline_broker.store.tables import IS_UNFINISHED, task_groups
from towline_broker.store.writer import Tx

_MOST_GROUPS = 200

_g = task_groups.c
_UNFINISHED = (
    sa.select(_g.id, _g.waiting + _g.queued + _g.held, _g.running, *_g["samples", "typical_runtime", "longest_runtime"])
    .where(_g.bundle_id == sa.bindparam("bundle"), IS_UNFINISHED)
    .order_by(_g.id)
    .limit(_MOST_GROUPS)
)


class Deadline(NamedTuple):
    finish_by: float  # the first that is at risk, or else the first
    at_risk: bool


def bound_groups(tx: Tx, broker: Broker, bundle: int) -> list[Demand]:
    """The unfinished groups that have a deadline, each with all its tasks that have yet to start as `ready`."""
    rows = tx.db.execute(_UNFINISHED, {"bundle": bundle}).all()
    demands = (Demand(broker.catalog.group(tx, group_id), *counts) for group_id, *counts in rows)
    return [demand for demand in demands if demand.group.needs.finish_by]


def standing(groups: list[Demand], finish: float | None, now: float) -> Deadline:
    """`finish` is the whole bundle's, so it says nothing of deadlines before its last."""
    deadlines = {demand: demand.group.needs.finish_by or 0.0 for demand in groups}
    last = max(deadlines.values())
    missed = [
        deadline
        for demand, deadline in deadlines.items()
        if now + ((demand.runtime or 0.0) if demand.ready else 0.0) > deadline or deadline == last < (finish or 0.0)
    ]
    return Deadline(min(missed or deadlines.values()), bool(missed))
