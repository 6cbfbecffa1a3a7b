"""The feed of a bundle's tasks as they end or are held, in order."""

import json
from typing import Any

import sqlalchemy as sa

from towline_broker.store.tables import IS_ENDING, attempts, events, pilots, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks.listing import with_attempt
from towline_core.lifecycle import TRANSITIONS

_PAGE = 1000
_PAGE_BYTES = 8 << 20
_LABELS = {cause.value: state.label for cause, (_, state) in TRANSITIONS.items()}
_SOURCE = events.join(tasks, (tasks.c.bundle_id == events.c.bundle_id) & (tasks.c.idx == events.c.idx))
_PASSED_ON = (
    *(events.c.id.label("cursor"), events.c.idx.label("index"), events.c.reason, events.c.attempt),
    tasks.c.attempts,
    *pilots.c["host", "site"],
    *attempts.c["exit_code", "signal", "runtime", "cpu_time", "peak_memory", "peak_disk"],
)
_NAMES = [column.name for column in _PASSED_ON]
_IS_CURRENT = (tasks.c.since == events.c.time) & (
    sa.func.coalesce(events.c.attempt, tasks.c.attempts) == tasks.c.attempts
)
_FEED = (
    sa.select(*_PASSED_ON, events.c.cause, _IS_CURRENT, attempts.c.outputs)
    .select_from(with_attempt(_SOURCE, events, events.c.attempt))
    .where(events.c.bundle_id == sa.bindparam("bundle"), events.c.id > sa.bindparam("after"), IS_ENDING)
    .order_by(events.c.id)
    .limit(_PAGE)
)


def next_page(tx: Tx, bundle: int, after: int) -> list[dict[str, Any]]:
    """An entry is `current` unless its task has moved on since, by a retry or a release."""
    page, size = [], 0
    with tx.db.execute(_FEED, {"bundle": bundle, "after": after}) as found:
        for *values, cause, is_current, outputs in found:
            entry = dict(zip(_NAMES, values, strict=True))
            entry.update(state=_LABELS[cause], current=bool(is_current), outputs=json.loads(outputs or "{}"))
            page.append(entry)
            size += len(outputs or "")
            if size > _PAGE_BYTES:
                break
    return page
