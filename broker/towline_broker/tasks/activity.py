"""Whether a bundle can get further without its owner's help, and so is worth waiting for."""

from collections import defaultdict
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.store.tables import bundles, task_groups
from towline_broker.store.workflow_tables import dependencies
from towline_broker.store.writer import Tx
from towline_broker.tasks.counts import state_counts
from towline_broker.tasks.parents import DUE
from towline_broker.tasks.periodic import releases_pending
from towline_core.lifecycle import State

_d = dependencies.c
_line = sa.select(sa.bindparam("bundle", type_=sa.Integer).label("id")).cte("line", recursive=True)
_line = _line.union(sa.select(_d.parent_id).join(_line, _d.bundle_id == _line.c.id).where(~_d.met))
_EDGES = sa.select(_d.bundle_id, _d.parent_id, _d.each).where(_d.bundle_id.in_(sa.select(_line.c.id)), ~_d.met)
_LINE = (
    sa.select(*bundles.c["id", "intake", "paused"])
    .add_columns(*(sa.func.sum(task_groups.c[state.label]).label(state.label) for state in State))
    .outerjoin(task_groups, task_groups.c.bundle_id == bundles.c.id)
    .where(bundles.c.id.in_(sa.select(_line.c.id)))
    .group_by(bundles.c.id)
    .order_by(bundles.c.id)
)


class Activity:
    """Within one job. It remembers what it has found, since bundles may share a long line of parents."""

    def __init__(self, tx: Tx, broker: Broker) -> None:
        self._tx = tx
        self._broker = broker
        self._known: dict[int, bool] = {}

    def is_active(self, bundle: sa.Row[Any], states: dict[str, int] | None = None) -> bool:
        states = state_counts(self._tx, bundle.id) if states is None else states
        return self._moves_by_itself(bundle, states) or ("waiting" in states and self.of(bundle.id))

    def of(self, number: int) -> bool:
        if number not in self._known:
            self._trace(number)
        return self._known[number]

    @cached_property
    def _due(self) -> set[int]:
        return set(self._tx.db.scalars(DUE))

    def _trace(self, number: int) -> None:
        """Parents are older than their children, so the order of numbers settles each before it is needed."""
        db, known = self._tx.db, self._known
        parents = defaultdict(list)
        for edge in db.execute(_EDGES, {"bundle": number}):
            parents[edge.bundle_id].append(edge)
        for bundle in db.execute(_LINE, {"bundle": number}).all():
            states = {state.label: count for state in State if (count := getattr(bundle, state.label))}
            # It needs every whole parent, but any other may set some of its tasks free.
            wholes = [known[edge.parent_id] for edge in parents[bundle.id] if not edge.each]
            has_hope = all(wholes) if wholes else any(known[edge.parent_id] for edge in parents[bundle.id])
            may_be_freed = "waiting" in states and not bundle.paused and (has_hope or bundle.id in self._due)
            known[bundle.id] = may_be_freed or self._moves_by_itself(bundle, states)

    def _moves_by_itself(self, bundle: sa.Row[Any], states: dict[str, int]) -> bool:
        if bundle.intake == "open" or "running" in states:
            return True
        return not bundle.paused and (
            "queued" in states or ("held" in states and releases_pending(self._tx, self._broker, bundle.id))
        )
