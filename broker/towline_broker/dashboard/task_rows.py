"""A page of a bundle's tasks, in any state or in one, each with its command."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.dashboard import commands
from towline_broker.store.tables import IS_LENT, IS_TROUBLED, attempts, pilots, tasks
from towline_broker.store.workflow_tables import additions
from towline_broker.store.writer import Tx
from towline_broker.tasks.counts import state_counts
from towline_broker.tasks.listing import with_attempt
from towline_core.lifecycle import State

_PAGE = 25
_MOST_SCANNED = 50_000
_ROWS_PER_JOB = 5  # each may have to load a chunk of item rows

_ROWS = (
    sa.select(tasks.c.idx.label("index"), *tasks.c["state", "reason", "attempts", "since"], *pilots.c["site", "host"])
    .add_columns(*attempts.c["exit_code", "signal", "runtime", "peak_memory"])
    .select_from(with_attempt(tasks, tasks, tasks.c.attempts))
    .where(tasks.c.bundle_id == sa.bindparam("bundle"), tasks.c.idx.in_(sa.bindparam("indexes")))
    .order_by(tasks.c.idx)
)
_LABEL = (
    sa.select(additions.c.label)
    .where(additions.c.bundle_id == sa.bindparam("bundle"), additions.c.first <= sa.bindparam("index"))
    .order_by(additions.c.first.desc())
    .limit(1)
)


async def task_page(broker: Broker, bundle: sa.Row[Any], state: State | None, first: int) -> dict[str, Any]:
    """`next` is where to go on, if anywhere. A page may be short, or empty, when the search for a state was cut."""
    indexes, following = await broker.store.run(_find, bundle, state, first)
    rows: list[dict[str, Any]] = []
    for start in range(0, len(indexes), _ROWS_PER_JOB):
        some = indexes[start : start + _ROWS_PER_JOB]
        rows += await broker.store.run(task_rows, broker, bundle, some, commands.in_brief)
    return {"tasks": rows, "next": following}


def task_rows(
    tx: Tx, broker: Broker, bundle: sa.Row[Any], indexes: list[int], shown: Callable[[Any], object]
) -> list[dict[str, Any]]:
    """`shown` gives what is told of a command."""
    found = tx.db.execute(_ROWS, {"bundle": bundle.id, "indexes": indexes}).mappings().all()
    rows = []
    for row, (index, template, item) in zip(found, broker.catalog.items(tx, bundle.id, indexes), strict=True):
        command = shown(template.fill_command(index, item))
        label = tx.db.scalar(_LABEL, {"bundle": bundle.id, "index": index}) if "graph" in bundle.notes else None
        node = label and label.partition(" ")[2]
        rows.append({**row, "state": State(row["state"]).label, "command": command, "node": node})
    return rows


def _find(tx: Tx, bundle: sa.Row[Any], state: State | None, first: int) -> tuple[list[int], int | None]:
    if state is None:
        found, stop = list(range(first, min(bundle.size, first + _PAGE + 1))), bundle.size
    else:
        found, stop = _search(tx, bundle, state, first)
    return found[:_PAGE], found[_PAGE] if len(found) > _PAGE else stop if stop < bundle.size else None


def _search(tx: Tx, bundle: sa.Row[Any], state: State, first: int) -> tuple[list[int], int]:
    """Also gives how far it has looked. Adding 0 keeps the planner from going through the bundle's tasks in order."""
    counts, stop = state_counts(tx, bundle.id), bundle.size
    if state.label not in counts:
        return [], stop
    troubled = sum(counts.get(each.label, 0) for each in State if each > State.DONE)
    index: sa.ColumnElement[int] = tasks.c.idx + 0
    if state == State.RUNNING:
        where = [IS_LENT, tasks.c.bundle_id + 0 == bundle.id]
    elif state > State.DONE and troubled <= _MOST_SCANNED:
        where = [IS_TROUBLED, tasks.c.bundle_id == bundle.id]
    else:
        index, stop = tasks.c.idx, min(stop, first + _MOST_SCANNED)
        where = [tasks.c.bundle_id == bundle.id, index < stop]
    query = sa.select(tasks.c.idx).where(*where, tasks.c.state == state.value, index >= first)
    return list(tx.db.scalars(query.order_by(index).limit(_PAGE + 1))), stop
