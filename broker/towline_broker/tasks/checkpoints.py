"""Keep each task's latest checkpoint. One row names it, so that a commit replaces it whole or not at all."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.store.recovery_tables import checkpoints
from towline_broker.store.tables import IS_LENT, blob_uses, tasks
from towline_broker.store.writer import Tx, slices
from towline_broker.tasks.ledger import Task
from towline_core.lifecycle import State
from towline_wire.sync import Payload

_ENDED = (State.FAILED.value, State.CANCELLED.value)


def find(tx: Tx, bundle: int, index: int) -> sa.Row[Any] | None:
    return tx.db.execute(checkpoints.select().where(*_is_of(bundle, index))).first()


def archives_of(tx: Tx, bundle: int, indexes: Iterable[int]) -> dict[int, list[Payload]]:
    query = sa.select(checkpoints.c.idx, checkpoints.c.archives).where(checkpoints.c.bundle_id == bundle)
    found = (row for some in slices(indexes) for row in tx.db.execute(query.where(checkpoints.c.idx.in_(some))))
    return {index: archives for index, archives in found if archives}


def cites(tx: Tx, bundle: int, index: int, digest: str) -> bool:
    return digest in _digests(archives_of(tx, bundle, [index]).get(index, []))


def has_progressed(tx: Tx, task: Task) -> bool:
    """Whether it has saved its state under its current grant."""
    latest = find(tx, task.bundle_id, task.idx)
    return bool(latest and latest.archives and latest.grant == task.grants)


def keep(tx: Tx, broker: Broker, owner_id: int, task: Task, archives: list[Payload]) -> None:
    """The caller has seen that the task's current grant sent them, and that their blobs are on disk."""
    old = find(tx, task.bundle_id, task.idx)
    if old and old.grant == task.grants and old.archives in (archives, []):
        return  # a repeat, or the last word of an attempt whose state its owner has discarded
    values = {"grant": task.grants, "number": old.number + 1 if old else 1, "saved": tx.now, "archives": archives}
    if old:
        tx.db.execute(checkpoints.update().where(*_is_of(task.bundle_id, task.idx)).values(values))
        _release(tx, broker, owner_id, old, _digests(archives))
    else:
        tx.db.execute(checkpoints.insert().values(bundle_id=task.bundle_id, idx=task.idx, **values))


def drop(tx: Tx, broker: Broker, owner_id: int, task: Task) -> None:
    """For a task that is done."""
    if old := find(tx, task.bundle_id, task.idx):
        tx.db.execute(checkpoints.delete().where(*_is_of(task.bundle_id, task.idx)))
        _release(tx, broker, owner_id, old, set())


def discard(tx: Tx, broker: Broker, owner_id: int, bundle: int, page: range) -> int:
    """So that failed and cancelled tasks start from their inputs. Gives how many had a checkpoint."""
    is_its_task = (tasks.c.bundle_id == checkpoints.c.bundle_id) & (tasks.c.idx == checkpoints.c.idx)
    in_page = (checkpoints.c.bundle_id == bundle, checkpoints.c.idx >= page.start, checkpoints.c.idx < page.stop)
    query = sa.select(checkpoints, tasks.c.grants).join(tasks, is_its_task).where(*in_page, tasks.c.state.in_(_ENDED))
    found = tx.db.execute(query).all()
    for old in found:
        emptied = {"grant": old.grants, "number": 0, "archives": []}
        tx.db.execute(checkpoints.update().where(*_is_of(bundle, old.idx)).values(emptied))
        _release(tx, broker, owner_id, old, set())
    # One that has yet to stop may send its first checkpoint later.
    stopping = (tasks.c.bundle_id == bundle, tasks.c.idx >= page.start, tasks.c.idx < page.stop, IS_LENT)
    unsaved = sa.select(tasks).where(*stopping, tasks.c.state.in_(_ENDED), ~sa.exists().where(is_its_task))
    for task in tx.db.execute(unsaved).all():
        if broker.catalog.group(tx, task.group_id).needs.checkpoints:
            empty = {"grant": task.grants, "number": 0, "saved": tx.now, "archives": []}
            tx.db.execute(checkpoints.insert().values(bundle_id=bundle, idx=task.idx, **empty))
    return sum(bool(old.archives) for old in found)


def _release(tx: Tx, broker: Broker, owner_id: int, old: sa.Row[Any], still_wanted: set[str]) -> None:
    if digests := _digests(old.archives) - still_wanted:
        of_task = (blob_uses.c.bundle_id == old.bundle_id, blob_uses.c.idx == old.idx)
        tx.db.execute(blob_uses.delete().where(*of_task, blob_uses.c.digest.in_(digests)))
        broker.blobs.drop_unused(tx, owner_id, digests)


def _digests(archives: list[Payload]) -> set[str]:
    return {payload["digest"] for payload in archives if "digest" in payload}


def _is_of(bundle: int, index: int) -> tuple[sa.ColumnElement[bool], ...]:
    return checkpoints.c.bundle_id == bundle, checkpoints.c.idx == index
