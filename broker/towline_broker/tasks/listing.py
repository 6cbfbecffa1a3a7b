"""What users read about bundles, tasks and usage."""

import json
from typing import Any

import sqlalchemy as sa

from towline_broker.accounts import Caller, ForbiddenError
from towline_broker.broker import Broker
from towline_broker.duplicates.listing import duplicates_of
from towline_broker.store.tables import (
    IS_UNDELIVERED,
    attempts,
    bundles,
    events,
    pilots,
    placements,
    tasks,
    users,
)
from towline_broker.store.writer import Tx
from towline_broker.tasks.activity import Activity
from towline_broker.tasks.counts import state_counts
from towline_broker.tasks.history import ACCOUNT, JOB_ID
from towline_core.errors import NotFoundError
from towline_core.lifecycle import State

_UNFETCHED = sa.select(events.c.id).where(events.c.bundle_id == sa.bindparam("bundle"), IS_UNDELIVERED).limit(1)
_PUBLISHED = (
    sa.select(bundles, users.c.name.label("owner"))
    .join(users, users.c.id == bundles.c.owner_id)
    .where(bundles.c.published)
)
_BY_NUMBER = _PUBLISHED.where(bundles.c.id == sa.bindparam("bundle"))


def with_attempt(source: sa.FromClause, of: sa.Table, number: sa.ColumnElement[Any]) -> sa.Join:
    """Joins one attempt of each task that `of` names, and the pilot that led it."""
    is_attempt = (attempts.c.bundle_id == of.c.bundle_id) & (attempts.c.idx == of.c.idx) & (attempts.c.number == number)
    is_placement = (placements.c.bundle_id == of.c.bundle_id) & (placements.c.idx == of.c.idx)
    is_leader = is_placement & (placements.c.attempt == number) & (placements.c.position == 0)
    joined = source.outerjoin(attempts, is_attempt).outerjoin(placements, is_leader)
    return joined.outerjoin(pilots, pilots.c.id == placements.c.pilot_id)


def find_bundle(tx: Tx, caller: Caller, number: int) -> sa.Row[Any]:
    row = tx.db.execute(_BY_NUMBER, {"bundle": number}).first()
    if row is None or not (caller.admin or row.owner_id == caller.user_id):
        raise NotFoundError(f"you have no bundle {number}", fix="`towline status` lists your bundles.")
    return row


def find_own_bundle(tx: Tx, caller: Caller, number: int) -> sa.Row[Any]:
    bundle = find_bundle(tx, caller, number)
    if bundle.owner_id != caller.user_id:
        raise ForbiddenError(f"bundle {number} is {bundle.owner}'s, and only its owner may do this")
    return bundle


def task_range(bundle: sa.Row[Any], index: int | None) -> range:
    if index is None:
        return range(bundle.size)
    if not 0 <= index < bundle.size:
        fix = f"Its tasks are {bundle.id}.0 to {bundle.id}.{bundle.size - 1}." if bundle.size else None
        raise NotFoundError(f"bundle {bundle.id} has no task {index}", fix=fix)
    return range(index, index + 1)


def status(tx: Tx, broker: Broker, bundle: sa.Row[Any], activity: Activity | None = None) -> dict[str, Any]:
    states = state_counts(tx, bundle.id)
    return {
        "bundle": bundle.id,
        "count": bundle.size,
        "states": states,
        "active": (activity or Activity(tx, broker)).is_active(bundle, states),
        "open": bundle.intake in ("open", "unattended"),
        "paused": bundle.paused and "queued" in states,
        "name": bundle.name,
        "owner": bundle.owner,
        "submitted": bundle.touched,
        "unfetched": tx.db.scalar(_UNFETCHED, {"bundle": bundle.id}) is not None,
    }


def list_bundles(
    tx: Tx, broker: Broker, caller: Caller, before: int | None, limit: int, run_key: str | None
) -> list[dict[str, Any]]:
    """Newest first. An admin sees everyone's, but a run is only ever its owner's."""
    query = _PUBLISHED.order_by(bundles.c.id.desc()).limit(limit)
    if run_key or not caller.admin:
        query = query.where(bundles.c.owner_id == caller.user_id)
    if run_key:
        query = query.where(bundles.c.run_key == run_key)
    if before is not None:
        query = query.where(bundles.c.id < before)
    activity = Activity(tx, broker)
    return [status(tx, broker, bundle, activity) for bundle in tx.db.execute(query).all()]


def list_tasks(tx: Tx, bundle_id: int, indexes: range) -> list[dict[str, Any]]:
    query = (
        sa.select(tasks.c.idx.label("index"), tasks.c.state, attempts.c.exit_code, tasks.c.attempts)
        .add_columns(pilots.c.site, tasks.c.reason, pilots.c.host, ACCOUNT, JOB_ID)
        .add_columns(*attempts.c["signal", "runtime", "cpu_time", "peak_memory", "peak_disk", "rank_memory"])
        .select_from(with_attempt(tasks, tasks, tasks.c.attempts))
        .where(tasks.c.bundle_id == bundle_id, tasks.c.idx >= indexes.start, tasks.c.idx < indexes.stop)
        .order_by(tasks.c.idx)
    )
    latest = {index: its[-1] for index, its in duplicates_of(tx, bundle_id, indexes).items()}
    return [
        {**row, "state": State(row["state"]).label, "duplicate": latest.get(row["index"])}
        for row in tx.db.execute(query).mappings()
    ]


def task_streams(tx: Tx, bundle_id: int, index: int) -> dict[str, Any]:
    """The payloads of the latest attempt that has reported back."""
    reported = (attempts.c.bundle_id == bundle_id, attempts.c.idx == index, attempts.c.runtime.is_not(None))
    outputs = tx.db.scalar(sa.select(attempts.c.outputs).where(*reported).order_by(attempts.c.number.desc()).limit(1))
    streams = json.loads(outputs or "{}")
    return {"stdout": streams.get("stdout"), "stderr": streams.get("stderr")}
