"""Give a bundle's unfinished tasks a new description, as when a failed run is repeated with a mended script."""

from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.store import blobs as blob_store
from towline_broker.store.tables import IS_LENT, IS_READY, blob_uses, bundles, chunks, parts, task_groups, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks import parents, probation
from towline_broker.tasks.submission import check_complete
from towline_core.errors import InputError
from towline_core.lifecycle import State


def revise(tx: Tx, broker: Broker, bundle: sa.Row[Any], draft: sa.Row[Any], notes: dict[str, Any]) -> None:
    """Move a complete draft's templates, rows, groups and inputs into the bundle, and delete the draft."""
    check_complete(tx, draft, bundle.size)
    if parents.has_parents(tx, draft.id):
        raise InputError("a new description cannot change what a bundle waits for", fix="Submit it anew.")
    with broker.ledger(tx) as ledger:
        for task in ledger.select(tasks.c.bundle_id == bundle.id, tasks.c.state == State.QUEUED.value, IS_LENT):
            ledger.recall(task)
    twin = tasks.alias()
    new_group = sa.select(twin.c.group_id).where(twin.c.bundle_id == draft.id, twin.c.idx == tasks.c.idx)
    unfinished = (tasks.c.bundle_id == bundle.id, tasks.c.state != State.DONE.value)
    tx.db.execute(tasks.update().where(*unfinished).values(group_id=new_group.scalar_subquery()))
    tx.db.execute(tasks.delete().where(tasks.c.bundle_id == draft.id))
    for table in (parts, chunks):
        tx.db.execute(table.delete().where(table.c.bundle_id == bundle.id))
    for table in (parts, chunks, task_groups):
        tx.db.execute(table.update().where(table.c.bundle_id == draft.id).values(bundle_id=bundle.id))
    inputs = tx.db.scalars(sa.select(blob_uses.c.digest).where(blob_uses.c.bundle_id == draft.id)).all()
    blob_store.use(tx, bundle.id, blob_store.INPUT, inputs)
    tx.db.execute(blob_uses.delete().where(blob_uses.c.bundle_id == draft.id))
    tx.db.execute(bundles.delete().where(bundles.c.id == draft.id))
    flags = {"has_streams": draft.has_streams, "has_log": draft.has_log}
    tx.update(bundles, bundle.id, notes=notes, name=draft.name, purged=None, emptied=False, **flags)
    _recount(tx, bundle.id)
    probation.forget(tx, bundle.id)
    broker.catalog.clear()
    broker.signal(tx, broker.work_appeared, broker.sites_changed)


def _recount(tx: Tx, bundle_id: int) -> None:
    zeros = dict.fromkeys((*(state.label for state in State), "ready"), 0)
    tx.db.execute(task_groups.update().where(task_groups.c.bundle_id == bundle_id).values(zeros))
    counts = sa.select(tasks.c.group_id, tasks.c.state, sa.func.count()).where(tasks.c.bundle_id == bundle_id)
    counts = counts.group_by(tasks.c.group_id, tasks.c.state)
    for group_id, state, count in tx.db.execute(counts).all():
        tx.update(task_groups, group_id, **{State(state).label: count})
    for group_id, _, count in tx.db.execute(counts.where(IS_READY)).all():
        tx.update(task_groups, group_id, ready=count)
