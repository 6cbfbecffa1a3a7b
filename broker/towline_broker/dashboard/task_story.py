"""All that is known of one task: what it runs and asks for, its attempts, and what happened to it."""

from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.dashboard import commands
from towline_broker.dashboard.task_rows import task_rows
from towline_broker.energy.amounts import Energy, figures
from towline_broker.energy.listing import task_usage
from towline_broker.store.tables import IS_UNUSUAL, events, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks.history import task_history
from towline_core.lifecycle import Cause

_MOST_EVENTS = 200

# Starts and successes are in no index by task, which would slow every task down. Attempts tell of those.
_UNUSUAL = (
    sa.select(*events.c["time", "cause", "attempt", "reason"])
    .where(events.c.bundle_id == sa.bindparam("bundle"), events.c.idx == sa.bindparam("index"), IS_UNUSUAL)
    .order_by(events.c.id.desc())
    .limit(_MOST_EVENTS)
)


def task_story(tx: Tx, broker: Broker, bundle: sa.Row[Any], index: int) -> dict[str, Any]:
    (task,) = task_rows(tx, broker, bundle, [index], commands.in_full)
    its_group = sa.select(tasks.c.group_id).where(tasks.c.bundle_id == bundle.id, tasks.c.idx == index)
    group = broker.catalog.group(tx, tx.db.execute(its_group).scalar_one())
    history = task_history(tx, bundle.id, index)
    unusual = tx.db.execute(_UNUSUAL, {"bundle": bundle.id, "index": index}).all()
    happened = [
        *((each["started"], Cause.STARTED, each["number"], None) for each in history["attempts"][-_MOST_EVENTS:]),
        *reversed(unusual),
        *([(task["since"], Cause.SUCCEEDED, task["attempts"], None)] if task["state"] == "done" else []),
    ]
    return {
        "task": task,
        "request": group.resources._asdict(),
        "usage": next(iter(task_usage(tx, bundle.id, range(index, index + 1))), figures(Energy())),
        **history,
        "events": [
            {"time": time, "cause": Cause(cause).name.lower(), "attempt": attempt, "reason": reason}
            for time, cause, attempt, reason in sorted(happened, key=lambda event: event[0])
        ],
    }
