"""A submission is a draft that grows in repeatable steps, and is published last: whole or not at all."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import sqlalchemy as sa

from towline_broker.accounts import Caller, audit, quotas
from towline_broker.broker import Broker
from towline_broker.monitoring import logbook
from towline_broker.pilots.membership import refresh_offers, revoke_pilot_tokens
from towline_broker.store import blobs as blob_store
from towline_broker.store.tables import (
    blob_uses,
    blobs,
    bundles,
    chunks,
    parts,
    site_bundles,
    task_groups,
    tasks,
    tokens,
)
from towline_broker.store.writer import Tx
from towline_broker.tasks import parents
from towline_broker.tasks.grouping import Grouper
from towline_broker.tasks.holes import check_template
from towline_core.description import MAX_TASKS
from towline_core.errors import InputError, NotFoundError

_ABANDONED_SECONDS = 86400.0
_ROWS_PER_STEP = 20_000
LATEST_PART = (
    sa.select(*parts.c["id", "first", "template"])
    .where(parts.c.bundle_id == sa.bindparam("bundle"))
    .order_by(parts.c.first.desc())
    .limit(1)
)
_BY_KEY = bundles.select().where(bundles.c.owner_id == sa.bindparam("owner"), bundles.c.key == sa.bindparam("key"))
_GROUPS = sa.select(task_groups.c.id).where(task_groups.c.bundle_id == sa.bindparam("bundle"))
_LACKING_INPUT = (
    sa.select(blob_uses.c.digest)
    .where(blob_uses.c.bundle_id == sa.bindparam("bundle"))
    .where(~sa.exists().where(blobs.c.owner_id == sa.bindparam("owner"), blobs.c.digest == blob_uses.c.digest))
    .limit(1)
)
_CLAIM = (
    sa.select(1)
    .join_from(blob_uses, bundles, bundles.c.id == blob_uses.c.bundle_id + 0)
    .where(blob_uses.c.digest == sa.bindparam("digest"), bundles.c.owner_id + 0 == sa.bindparam("owner"))
    .limit(1)
)


def open_draft(tx: Tx, caller: Caller, key: str, name: str | None, run_key: str | None) -> int:
    if existing := _find(tx, caller, key):
        return int(existing.id)
    quotas.check_stored(tx, caller.user_id)
    return tx.insert(bundles, owner_id=caller.user_id, key=key, name=name, touched=tx.now, run_key=run_key, notes={})


def find_draft(tx: Tx, caller: Caller, key: str) -> sa.Row[Any]:
    row = _find(tx, caller, key)
    if row is None or row.published:
        raise NotFoundError("this submission is no longer open", fix="Submit again.")
    return row


def add_tasks(tx: Tx, broker: Broker, draft: sa.Row[Any], new_chunks: list[dict[str, Any]]) -> None:
    """Append chunks: `first`, `size` and `rows`, and on the first of each part its `template`."""
    broker.room.admit_work()
    size, flags = draft.size, {"has_streams": draft.has_streams, "has_log": draft.has_log}
    ends = (chunk["first"] + chunk["size"] for chunk in new_chunks)
    quotas.check_queued(tx, draft.owner_id, max(ends, default=0), instead_of_run=draft.run_key)
    part_id, start, template = tx.db.execute(LATEST_PART, {"bundle": draft.id}).first() or (0, 0, None)
    grouper = Grouper(tx, broker, draft.id)
    for chunk in new_chunks:
        if chunk["first"] < size:
            continue
        rows = chunk["rows"]
        if chunk["first"] > size or (rows is not None and len(rows) != chunk["size"]):
            raise InputError("the tasks of a submission must come in order, with one item row each")
        size += chunk["size"]
        if size > MAX_TASKS:
            raise InputError(f"a bundle may have at most {MAX_TASKS:,} tasks", fix="Split it.")
        if not (template := chunk["template"] or template):
            raise InputError("the first tasks of a submission must bring a template")
        check_template(template, rows)
        if chunk["template"]:
            start, delivery = chunk["first"], template["delivery"]
            part_id = tx.insert(parts, bundle_id=draft.id, first=start, size=chunk["size"], template=template)
            flags["has_streams"] |= bool(delivery.get("stdout") or delivery.get("stderr"))
            flags["has_log"] |= bool(delivery.get("log"))
        else:
            tx.update(parts, part_id, size=size - start)
        tx.insert(chunks, bundle_id=draft.id, part_id=part_id, first=chunk["first"], size=chunk["size"], rows=rows)
        grouper.add(template["needs"], chunk["first"], chunk["size"], rows)
        grouper.flush()
    tx.update(bundles, draft.id, size=size, touched=tx.now, **flags)


def claim_inputs(tx: Tx, broker: Broker, draft: sa.Row[Any], digests: Collection[str]) -> list[str]:
    """Gives the digests that have yet to be uploaded. If they map to their sizes, those must fit the quota."""
    blob_store.use(tx, draft.id, blob_store.INPUT, digests)
    lacking = sorted(set(digests) - broker.blobs.present(tx, draft.owner_id, digests))
    if isinstance(digests, Mapping):
        quotas.check_stored(tx, draft.owner_id, sum(digests[digest] for digest in lacking))
    return lacking


def check_claimed(tx: Tx, owner_id: int, digests: Iterable[str]) -> None:
    """Nothing would ever delete a blob that no bundle uses, and it would count against the quota for good."""
    for digest in digests:
        if not tx.db.scalar(_CLAIM, {"digest": digest, "owner": owner_id}):
            raise InputError("this file is no input of any submission of yours", fix="Submit again.")


def publish(tx: Tx, broker: Broker, caller: Caller, key: str, size: int, notes: dict[str, Any]) -> int:
    if (found := _find(tx, caller, key)) and found.published:
        return int(found.id)
    draft = found or find_draft(tx, caller, key)
    check_complete(tx, draft, size)
    quotas.check_queued(tx, caller.user_id, size)
    audit.record(tx, caller, "submit", draft.id, tasks=size)
    tx.update(bundles, draft.id, published=True, touched=tx.now, notes=notes)
    broker.catalog.forget_groups(tx.db.scalars(_GROUPS, {"bundle": draft.id}))
    broker.signal(tx, broker.work_appeared, broker.sites_changed, broker.tasks_changed)
    logbook.bundle_submitted(tx, draft.id, caller.name, size)
    return int(draft.id)


def check_complete(tx: Tx, draft: sa.Row[Any], size: int) -> None:
    if draft.size != size or tx.db.scalar(_LACKING_INPUT, {"bundle": draft.id, "owner": draft.owner_id}):
        raise InputError("part of this submission did not reach the broker", fix="Submit again.")


async def discard(broker: Broker, bundle_id: int) -> None:
    while await broker.store.run(_discard_some, broker, bundle_id):
        pass


def _discard_some(tx: Tx, broker: Broker, bundle_id: int) -> bool:
    """Delete some of a draft, and say whether more is left."""
    draft = tx.db.execute(bundles.select().where(bundles.c.id == bundle_id, ~bundles.c.published)).first()
    if draft is None:
        return False
    size = max(0, draft.size - _ROWS_PER_STEP)
    tx.db.execute(tasks.delete().where(tasks.c.bundle_id == bundle_id, tasks.c.idx >= size))
    tx.db.execute(chunks.delete().where(chunks.c.bundle_id == bundle_id, chunks.c.first >= size))
    if size:
        tx.update(bundles, bundle_id, size=size, key=f"discarded {bundle_id}", touched=0.0)
        return True
    digests = tx.db.scalars(sa.select(blob_uses.c.digest).where(blob_uses.c.bundle_id == bundle_id)).all()
    revoke_pilot_tokens(tx, broker, tokens.c.bundle_id == bundle_id, "left")
    for table in (parts, task_groups, blob_uses, site_bundles):
        tx.db.execute(table.delete().where(table.c.bundle_id == bundle_id))
    parents.forget(tx, bundle_id)
    tx.db.execute(bundles.delete().where(bundles.c.id == bundle_id))
    broker.blobs.drop_unused(tx, draft.owner_id, digests)
    refresh_offers(tx, broker)
    return False


def abandoned_drafts(tx: Tx) -> list[int]:
    stale = sa.select(bundles.c.id).where(~bundles.c.published, bundles.c.touched < tx.now - _ABANDONED_SECONDS)
    return list(tx.db.scalars(stale))


def _find(tx: Tx, caller: Caller, key: str) -> sa.Row[Any] | None:
    return tx.db.execute(_BY_KEY, {"owner": caller.user_id, "key": key}).first()
