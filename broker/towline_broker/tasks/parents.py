"""What a bundle waits for. A task is `waiting` until its parents are done, however often they fail on the way."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from towline_broker.store.tables import IS_ENDING, IS_UNFINISHED, events, task_groups, tasks
from towline_broker.store.workflow_tables import dependencies, sweeps
from towline_broker.store.writer import Tx
from towline_core.lifecycle import State

_d = dependencies.c
LATEST_ENDING = sa.func.coalesce(
    sa.select(events.c.id)
    .where(events.c.bundle_id == _d.parent_id, IS_ENDING)
    .order_by(events.c.id.desc())
    .limit(1)
    .scalar_subquery(),
    0,
)
_UNMET = sa.select(dependencies, LATEST_ENDING.label("latest")).where(_d.bundle_id == sa.bindparam("bundle"), ~_d.met)
_STATE = sa.select(tasks.c.state).where(
    tasks.c.bundle_id == sa.bindparam("bundle"), tasks.c.idx == sa.bindparam("index")
)
_whole = dependencies.alias()
# It reads the index of unfinished groups, so bundles that have ended cost nothing.
_UNFINISHED = sa.select(task_groups.c.bundle_id + 0).where(IS_UNFINISHED).correlate(None)
WAITING = _UNFINISHED.where(task_groups.c.waiting > 0)
_MAY_FREE_TASKS = _d.each | _d.parent_id.not_in(_UNFINISHED)
# Those in which the broker has yet to act on what has happened to their parents.
DUE = sa.union(
    sa.select(_d.bundle_id).where(_d.bundle_id.in_(WAITING), ~_d.met, _MAY_FREE_TASKS, _d.cursor < LATEST_ENDING),
    sa.select(sweeps.c.bundle_id).where(
        sweeps.c.bundle_id.in_(WAITING),
        ~sa.exists().where(_whole.c.bundle_id == sweeps.c.bundle_id, ~_whole.c.met, ~_whole.c.each),
    ),
)


def unmet(tx: Tx, bundle: int) -> list[sa.Row[Any]]:
    return list(tx.db.execute(_UNMET, {"bundle": bundle}))


def state_of(tx: Tx, bundle: int, index: int) -> State | None:
    state = tx.db.scalar(_STATE, {"bundle": bundle, "index": index})
    return None if state is None else State(state)


def must_wait(tx: Tx, awaited: Iterable[sa.Row[Any]], index: int) -> bool:
    """`awaited` are the unmet dependencies of the task's bundle."""
    return any(not each.each or state_of(tx, each.parent_id, index) != State.DONE for each in awaited)


def has_parents(tx: Tx, bundle: int) -> bool:
    return tx.db.scalar(sa.select(1).where(_d.bundle_id == bundle).limit(1)) is not None


def look_again(tx: Tx, parent: int) -> None:
    """It may be done now, though none of its tasks has just ended."""
    tx.db.execute(dependencies.update().where(_d.parent_id == parent, ~_d.each).values(cursor=-1))


def forget(tx: Tx, draft: int) -> None:
    for table in (dependencies, sweeps):
        tx.db.execute(table.delete().where(table.c.bundle_id == draft))
