"""The pool as it is now. A user's figures count only their own tasks."""

from collections import Counter
from typing import Any

import sqlalchemy as sa

from towline_broker.accounts import Caller
from towline_broker.broker import Broker
from towline_broker.pilots.listing import visible_pilots
from towline_broker.store.tables import IS_UNFINISHED, bundles, events, task_groups
from towline_broker.store.writer import Tx
from towline_core.lifecycle import Cause

UNFINISHED_STATES = ("waiting", "queued", "running", "held")
_RATE_SECONDS = 300.0
_RATE_EVENTS = 4000

_QUEUE = (
    sa.select(*(sa.func.sum(task_groups.c[state]) for state in UNFINISHED_STATES))
    # Adding 0 makes the planner start from the index of unfinished groups.
    .join_from(task_groups, bundles, bundles.c.id == task_groups.c.bundle_id + 0)
    .where(IS_UNFINISHED, bundles.c.published)
)
_LATEST = sa.select(*events.c["bundle_id", "time", "cause"]).order_by(events.c.id.desc()).limit(_RATE_EVENTS).subquery()


def overview(tx: Tx, broker: Broker, caller: Caller) -> dict[str, Any]:
    offered: Counter[str] = Counter()
    busy: Counter[str] = Counter()
    pilots = visible_pilots(broker.pool, caller)
    for session in pilots:
        taken = [(group, lanes * group.resources.cpus) for group, lanes in session.lanes.items()]
        taken += [(group, resources.cpus) for group, resources in session.seats]
        own = sum(cpus for group, cpus in taken if caller.admin or group.owner_id == caller.user_id)
        offered[session.offer.site] += session.offer.resources.cpus
        busy[session.offer.site] += min(own, session.offer.resources.cpus)
    return {
        "states": unfinished_tasks(tx, caller),
        "pilots": len(pilots),
        "sites": [{"site": site, "cpus": offered[site], "busy_cpus": busy[site]} for site in sorted(offered)],
        "rate": _rate(tx, caller),
    }


def unfinished_tasks(tx: Tx, caller: Caller) -> dict[str, int]:
    counts = tx.db.execute(_QUEUE.where(_is_visible(caller))).one()
    return {state: int(count) for state, count in zip(UNFINISHED_STATES, counts, strict=True) if count}


def _rate(tx: Tx, caller: Caller) -> float:
    """Tasks that ended each second, lately. The busier the pool, the shorter the time that its latest events span."""
    oldest = tx.db.scalar(sa.select(events.c.time).order_by(events.c.id.desc()).offset(_RATE_EVENTS - 1).limit(1))
    seconds = max(1.0, min(_RATE_SECONDS, tx.now - (oldest or 0.0)))
    recent = sa.select(_LATEST).where(_LATEST.c.time >= tx.now - seconds)
    first = tx.db.execute(recent.order_by(_LATEST.c.time, _LATEST.c.cause == Cause.STARTED.value).limit(1)).first()
    if first and first.cause == Cause.STARTED:  # the pool may have been idle until then
        seconds = max(1.0, tx.now - first.time)
    ended = sa.select(sa.func.count()).join_from(_LATEST, bundles, bundles.c.id == _LATEST.c.bundle_id)
    by_itself = _LATEST.c.cause.in_((Cause.SUCCEEDED.value, Cause.FAILED.value))
    count = tx.db.scalar(ended.where(by_itself, _LATEST.c.time >= tx.now - seconds, _is_visible(caller)))
    return (count or 0) / seconds


def _is_visible(caller: Caller) -> sa.ColumnElement[bool]:
    return sa.true() if caller.admin else bundles.c.owner_id + 0 == caller.user_id
