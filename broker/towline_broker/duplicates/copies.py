"""The copies that pilots hold beside a task's current one, and how a duplicate becomes the current one."""

from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from towline_broker.store.duplicate_tables import duplicates
from towline_broker.store.tables import Loan, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks.ledger import Ledger, Task
from towline_broker.usage.holdings import whereabouts
from towline_core.lifecycle import State
from towline_wire.sync import GrantId, Result

Copy = sa.Row[Any]

_d = duplicates.c
IS_OPEN = _d.holder_id > 0  # unlike IS NOT NULL, this is sure to be looked up in the index
# Whatever ends or voids the grant calls its duplicate off, without having to know of it.
_IS_WANTED = ~_d.called_off & (tasks.c.grants == _d.grant) & (tasks.c.state == State.RUNNING.value)
_COPIES = (
    sa.select(duplicates, _IS_WANTED.label("is_wanted"))
    .join(tasks, (tasks.c.bundle_id == _d.bundle_id) & (tasks.c.idx == _d.idx))
    .order_by(_d.bundle_id + 0, _d.idx, _d.grant)
)
_OPEN = _COPIES.where(IS_OPEN)
_HELD_BY = _COPIES.where(_d.holder_id == sa.bindparam("pilot"))
_OUTPUTS = ("grant", "stdout", "stderr", "files", "more_files", "left_behind", "missing", "checkpoint")


def grant_of(copy: Copy) -> GrantId:
    return copy.bundle_id, copy.idx, copy.grant


def all_open(tx: Tx) -> list[Copy]:
    return list(tx.db.execute(_OPEN))


def held_by(tx: Tx, pilot_id: int) -> list[Copy]:
    return list(tx.db.execute(_HELD_BY, {"pilot": pilot_id}))


def change(tx: Tx, copy: Copy, **values: Any) -> None:
    tx.db.execute(duplicates.update().where(*_is(grant_of(copy))).values(values))


def successor(ledger: Ledger, task: Task) -> Copy | None:
    """The duplicate that could go on in place of this running task."""
    if not ledger.group(task).needs.duplicate_stragglers:
        return None
    is_out = (IS_OPEN, ~_d.called_off, _d.command.is_(None))
    return ledger.tx.db.execute(
        duplicates.select().where(*_is((task.bundle_id, task.idx, task.grants)), *is_out)
    ).first()


def take_over(ledger: Ledger, task: Task, copy: Copy, *, original_runs: bool) -> None:
    """For a task that has just been interrupted. Its grant passes to the duplicate's pilot, as one not started yet."""
    change(ledger.tx, copy, holder_id=task.pilot_id if original_runs else None, took_over=True, called_off=True)
    ledger.pilots_to_wake.add(task.pilot_id if original_runs and task.pilot_id else copy.pilot_id)
    task.pilot_id, task.loan, task.started = copy.pilot_id, Loan.LENT, False


def end(ledger: Ledger, copy: Copy, result: Result | None) -> None:
    """Count what the copy has used, and drop its outputs. With no result, its pilot was lost or no longer has it."""
    tx = ledger.tx
    if copy.command is not None:
        tx.db.execute(duplicates.delete().where(*_is(grant_of(copy))))
        return
    measures: Any = result and {key: value for key, value in result.items() if key not in _OUTPUTS}
    (task,) = ledger.load([(copy.bundle_id, copy.idx)]).values()
    as_it_ran = replace(
        task, group_id=copy.group_id, pilot_id=copy.holder_id, attempts=copy.attempt, state=State.RUNNING
    )
    if copy.took_over:
        ledger.close_attempt(as_it_ran, measures)
        change(tx, copy, holder_id=None)
        return
    measures = measures or _lost(tx, copy)
    started = copy.started
    if measures["outcome"] != "returned":
        ledger.count_duplicate(as_it_ran, measures)
        started = started or tx.now - measures.get("age", 0.0) - measures.get("runtime", 0.0)
    change(tx, copy, holder_id=None, started=started, result=measures)


def _lost(tx: Tx, copy: Copy) -> dict[str, Any]:
    if copy.started is None:
        return {"outcome": "returned"}
    heard = whereabouts(tx, [copy.pilot_id])[copy.pilot_id].heard
    return {"outcome": "lost", "runtime": max(0.0, heard - copy.started), "age": max(0.0, tx.now - heard)}


def _is(grant: GrantId) -> tuple[sa.ColumnElement[bool], ...]:
    return _d.bundle_id == grant[0], _d.idx == grant[1], _d.grant == grant[2]
