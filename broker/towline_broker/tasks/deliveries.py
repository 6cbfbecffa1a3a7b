"""The feed from which a client brings outputs home and writes the event log."""

import json
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.scheduling.offers import Terms, pilot_offer
from towline_broker.store.blobs import INPUT
from towline_broker.store.tables import (
    IS_DELIVERY,
    IS_UNDELIVERED,
    attempts,
    blob_uses,
    blobs,
    bundles,
    events,
    pilots,
    tasks,
)
from towline_broker.store.writer import Tx, slices
from towline_broker.tasks import upstream
from towline_broker.tasks.counts import state_counts
from towline_broker.tasks.late_values import resolve
from towline_broker.tasks.listing import with_attempt
from towline_core.errors import InputError
from towline_core.lifecycle import Cause

LARGE_BYTES = 256 * 1024

_PAGE = 500
_PAGE_BYTES = 8 << 20
_PASSED_ON = (
    *("id", "time", "reason", "hold_code", "hold_subcode", "attempt", "host", "site"),
    *("exit_code", "signal", "runtime", "cpu_time", "peak_memory"),
)
_ENDINGS = (Cause.SUCCEEDED, Cause.FAILED, Cause.HELD)
_SOURCE = events.join(tasks, (tasks.c.bundle_id == events.c.bundle_id) & (tasks.c.idx == events.c.idx))
_FEED = (
    sa.select(*events.c["id", "idx", "time", "cause", "reason", "attempt", "delivered", "hold_code", "hold_subcode"])
    .add_columns(tasks.c.group_id, tasks.c.attempts, pilots.c.id.label("pilot_id"), pilots.c.host, pilots.c.site)
    .add_columns(*attempts.c["outcome", "exit_code", "signal", "runtime", "cpu_time", "peak_memory", "outputs"])
    .select_from(with_attempt(_SOURCE, events, events.c.attempt))
    .where(events.c.bundle_id == sa.bindparam("bundle"), events.c.id > sa.bindparam("after"))
    .order_by(events.c.id)
    .limit(_PAGE)
)
_QUERIES = {False: _FEED.where(IS_UNDELIVERED), True: _FEED.where(IS_DELIVERY)}


def next_page(tx: Tx, broker: Broker, bundle: int, after: int, *, again: bool) -> list[dict[str, Any]]:
    """Events in order, with where their outputs go. `again` includes those that were delivered before."""
    rows, size = [], 0
    with tx.db.execute(_QUERIES[again], {"bundle": bundle, "after": after}) as found:
        for row in found:
            rows.append(row)
            size += len(row.outputs or "")
            if size > _PAGE_BYTES:
                break
    items = {index: item for index, *item in broker.catalog.items(tx, bundle, sorted({row.idx for row in rows}))}
    return [_entry(tx, broker, row, *items[row.idx]) for row in rows]


def acknowledge(tx: Tx, bundle: int, event_ids: list[int]) -> None:
    for some in slices(event_ids):
        # Adding 0 keeps SQLite from searching the whole bundle.
        tx.db.execute(
            events.update().where(events.c.id.in_(some), events.c.bundle_id + 0 == bundle).values(delivered=1)
        )


def release_outputs(tx: Tx, broker: Broker, bundle: sa.Row[Any], home: list[tuple[int, int, str]]) -> None:
    """Drop the large blobs that a run has on its own disk, each named by its task, attempt and digest."""
    if not (home and bundle.run_key) or upstream.is_needed(tx, bundle.id):
        return
    for index, attempt, digest in home:
        # A later attempt may have returned the same content, and still need it.
        is_latest = (tasks.c.bundle_id == bundle.id, tasks.c.idx == index, tasks.c.attempts == attempt)
        is_settled = sa.exists().where(*is_latest, tasks.c.pilot_id.is_(None), tasks.c.loan == 0)
        if _release(tx, broker, bundle, blob_uses.c.idx == index, blob_uses.c.digest == digest, is_settled):
            tx.update(bundles, bundle.id, thinned=True)


def release_inputs(tx: Tx, broker: Broker, bundle: sa.Row[Any]) -> None:
    """Drop the large inputs, if no task can run again."""
    if state_counts(tx, bundle.id).keys() == {"done"}:
        _release(tx, broker, bundle, blob_uses.c.idx == INPUT)


def _release(tx: Tx, broker: Broker, bundle: sa.Row[Any], *conditions: sa.ColumnElement[bool]) -> bool:
    is_large = (blobs.c.owner_id == bundle.owner_id, blobs.c.digest == blob_uses.c.digest, blobs.c.size > LARGE_BYTES)
    spent = (blob_uses.c.bundle_id == bundle.id, *conditions, sa.exists().where(*is_large))
    if digests := set(tx.db.scalars(sa.select(blob_uses.c.digest).where(*spent))):
        tx.db.execute(blob_uses.delete().where(*spent))
        broker.blobs.drop_unused(tx, bundle.owner_id, digests)
    return bool(digests)


def destination_of(tx: Tx, broker: Broker, bundle: int, index: int) -> Any:
    ((_, template, item),) = broker.catalog.items(tx, bundle, [index])
    return template.fill_delivery(index, item)


def _entry(tx: Tx, broker: Broker, row: sa.Row[Any], template: Any, item: Any) -> dict[str, Any]:
    try:
        destination = template.fill_delivery(row.idx, item)
    except (LookupError, TypeError) as error:
        raise InputError(f"the template of this bundle is malformed: {error!r}") from None
    # An attempt that a later one has replaced brings nothing, and nor does one that was cut short.
    has_outputs = row.cause in _ENDINGS and row.attempt == row.attempts and row.outcome in ("exited", "error")
    unplaced = None
    if has_outputs and template.has_late_values:
        description = tx.db.execute(sa.select(pilots.c.description).where(pilots.c.id == row.pilot_id)).scalar_one()
        site = next((site.spec for site in broker.sites.all(tx).values() if site.spec.name == row.site), None)
        pilot = pilot_offer(description, Terms(None), site, None).ad
        group = broker.catalog.group(tx, row.group_id)
        try:
            destination = resolve(destination, group, template, row.idx, item, pilot, as_names=True)
        except InputError as error:
            unplaced = error.cause  # which must not keep the other tasks' outputs from coming home
    return {
        **{name: getattr(row, name) for name in _PASSED_ON},
        "index": row.idx,
        "cause": Cause(row.cause).name.lower(),
        "delivered": bool(row.delivered),
        "destination": destination,
        "unplaced": unplaced,
        "outputs": json.loads(row.outputs or "{}") if has_outputs else None,
    }
