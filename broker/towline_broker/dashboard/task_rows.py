"""A page of a bundle's tasks, in any state or in one, each with its command."""

from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.store.tables import IS_LENT, IS_TROUBLED, attempts, pilots, tasks
from towline_broker.store.workflow_tables import additions
from towline_broker.store.writer import Tx
from towline_broker.tasks.counts import state_counts
from towline_broker.tasks.listing import with_attempt
from towline_core.lifecycle import State

_PAGE = 25
_MOST_SCANNED = 50_000  # for the states that no index holds
_ROWS_PER_JOB = 5  # each may have to load a chunk of item rows
_LONGEST_IN_A_ROW = 300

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
        rows += await broker.store.run(task_rows, broker, bundle, some, _LONGEST_IN_A_ROW)
    return {"tasks": rows, "next": following}


def task_rows(tx: Tx, broker: Broker, bundle: sa.Row[Any], indexes: list[int], longest: int) -> list[dict[str, Any]]:
    """Commands are cut to `longest` characters. Their environment stays out, since it may hold secrets."""
    found = tx.db.execute(_ROWS, {"bundle": bundle.id, "indexes": indexes}).mappings().all()
    rows = []
    for row, (index, template, item) in zip(found, broker.catalog.items(tx, bundle.id, indexes), strict=True):
        command = template.fill_command(index, item)
        words = _cut([command.get("executable") or "", *(command.get("args") or ())], longest)
        label = tx.db.scalar(_LABEL, {"bundle": bundle.id, "index": index}) if "graph" in bundle.notes else None
        node = label and label.partition(" ")[2]
        rows.append({**row, "state": State(row["state"]).label, "command": words, "node": node})
    return rows


def _find(tx: Tx, bundle: sa.Row[Any], state: State | None, first: int) -> tuple[list[int], int | None]:
    stop = bundle.size
    if state is None:
        found = list(range(first, min(stop, first + _PAGE + 1)))
    elif state.label not in state_counts(tx, bundle.id):
        found = []
    else:
        if state > State.DONE:
            where: list[Any] = [IS_TROUBLED, tasks.c.bundle_id == bundle.id]
        elif state == State.RUNNING:
            where = [IS_LENT, tasks.c.bundle_id + 0 == bundle.id]  # so that the planner reads only the lent ones
        else:
            stop = min(stop, first + _MOST_SCANNED)
            where = [tasks.c.bundle_id == bundle.id, tasks.c.idx < stop]
        query = sa.select(tasks.c.idx).where(*where, tasks.c.state == state.value, tasks.c.idx >= first)
        found = list(tx.db.scalars(query.order_by(tasks.c.idx).limit(_PAGE + 1)))
    return found[:_PAGE], found[_PAGE] if len(found) > _PAGE else stop if stop < bundle.size else None


def _cut(words: list[Any], room: int) -> list[str]:
    kept = []
    for word in map(str, words):
        kept.append(word if len(word) <= room else word[:room] + "…")
        room -= len(word) + 1
        if room < 0:
            return kept if len(kept) == len(words) or kept[-1].endswith("…") else [*kept, "…"]
    return kept
