"""Lend tasks to a pilot, and wake the pilots that would get some."""

from itertools import groupby
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.scheduling.allot import allot
from towline_broker.scheduling.demand import load_queue
from towline_broker.scheduling.pool import Session, size_of
from towline_broker.scheduling.shares import load_shares
from towline_broker.store.tables import IS_READY, Loan, allocations, pilots, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks.catalog import Group, Template
from towline_broker.tasks.late_values import resolve
from towline_broker.tasks.ledger import add_tallies
from towline_broker.tasks.policy import HELD_UNEXPANDABLE, Verdict
from towline_core.errors import InputError
from towline_core.lifecycle import Cause
from towline_wire.sync import Grants

_OF_GROUP = (tasks.c.group_id == sa.bindparam("group"), IS_READY)
_NEXT_READY = (
    sa.select(*tasks.c["idx", "grants", "attempts"])
    .where(*_OF_GROUP)
    .order_by(tasks.c.idx)
    .limit(sa.bindparam("count"))
)
_LEND = (
    tasks.update()
    .where(*_OF_GROUP, tasks.c.idx <= sa.bindparam("last"))
    .values(loan=Loan.LENT.value, grants=tasks.c.grants + 1, pilot_id=sa.bindparam("pilot"), started=False)
)


def grant(tx: Tx, broker: Broker, session: Session, known_templates: set[int]) -> list[Grants]:
    pool = broker.pool
    allotment = allot(session, load_queue(tx, broker.catalog), load_shares(tx), pool, tx.now)
    pool.book(session, allotment.lanes, allotment.draining_for)
    if allotment.bound_to != session.bound_to:
        session.bound_to = allotment.bound_to
        tx.update(pilots, session.id, bound_to=session.bound_to)
    if allotment.grants and not session.held and session.allocation_id:
        tx.update(allocations, session.allocation_id, worked=True)
    granted = []
    for group, count in allotment.grants.items():
        pool.turn += 1
        pool.last_served[size_of(group)] = pool.turn
        session.held[group] = session.held.get(group, 0) + count
        granted += _lend(tx, broker, session, group, count, known_templates)
    return granted


def wake_for_work(tx: Tx, broker: Broker) -> None:
    """Deal the queue out on paper, and wake only the pilots that get something."""
    with_room = [session for session in broker.pool.answering() if session.free.cpus > 0]
    if not with_room:
        return
    queue, shares = load_queue(tx, broker.catalog), load_shares(tx)
    for session in with_room:
        if not any(demand.ready for demand in queue.demands):
            return
        if allot(session, queue, shares, broker.pool, tx.now).grants:
            broker.wake(tx, [session.id])


def _lend(tx: Tx, broker: Broker, session: Session, group: Group, count: int, known: set[int]) -> list[Grants]:
    chosen = {row.idx: row for row in tx.db.execute(_NEXT_READY, {"group": group.id, "count": count})}
    tx.db.execute(_LEND, {"group": group.id, "last": max(chosen), "pilot": session.id})
    add_tallies(tx, group.id, ready=-len(chosen))

    def batch(part: int | None, command: Any, items: list[tuple[int, Any]]) -> Grants:
        lent = [(index, chosen[index].grants + 1, chosen[index].attempts + 1, row) for index, row in items]
        resources = list(group.resources)
        return Grants(
            bundle=group.bundle, owner=group.owner_id, part=part, template=command, resources=resources, tasks=lent
        )

    batches = []
    for template, items in groupby(broker.catalog.items(tx, group.bundle, chosen), key=lambda item: item[1]):
        rows = [(index, row) for index, _, row in items]
        if template.has_late_values:
            commands = ((index, _resolved(tx, broker, session, group, template, index, row)) for index, row in rows)
            batches += [batch(None, command, [(index, [])]) for index, command in commands if command]
        else:
            batches.append(
                batch(template.part_id, None if template.part_id in known else template.sections["command"], rows)
            )
            known.add(template.part_id)
    return batches


def _resolved(tx: Tx, broker: Broker, session: Session, group: Group, template: Template, index: int, row: Any) -> Any:
    """The task's command for this pilot. If it has none, the task is held."""
    try:
        filled = [template.fill_command(index, row), template.fill_delivery(index, row)]
        return resolve(filled, group, template, index, row, session.offer.ad)[0]
    except (InputError, LookupError, TypeError, ValueError) as error:
        with broker.ledger(tx) as ledger:
            for task in ledger.load([(group.bundle, index)]).values():
                task.loan, task.pilot_id = Loan.NONE, None
                Verdict(Cause.HELD, str(error), HELD_UNEXPANDABLE).apply(ledger, task)
        broker.wake(tx, [session.id])
        return None
