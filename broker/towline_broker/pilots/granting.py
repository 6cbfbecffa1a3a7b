"""Lend tasks to a pilot, and wake the pilots that would get some."""

import secrets
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.pilots.seats import hand_out
from towline_broker.scheduling.allot import AHEAD_SECONDS, allot
from towline_broker.scheduling.demand import load_queue
from towline_broker.scheduling.matching import layout
from towline_broker.scheduling.pool import Session, size_of
from towline_broker.scheduling.shares import load_shares
from towline_broker.store.tables import IS_READY, Loan, allocations, pilots, seats, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks.catalog import Group, Template
from towline_broker.tasks.checkpoints import archives_of
from towline_broker.tasks.late_values import resolve
from towline_broker.tasks.ledger import add_tallies
from towline_broker.tasks.policy import HELD_UNEXPANDABLE, Verdict
from towline_core.errors import InputError
from towline_core.lifecycle import Cause
from towline_wire.gang import Gang
from towline_wire.sync import Grants

_OF_GROUP = (tasks.c.group_id == sa.bindparam("group"), IS_READY)
# After a restore the counts leap, or a pilot could be granted again what it still holds from after the backup.
_GRANTS = sa.case((tasks.c.grants < sa.bindparam("floor"), sa.bindparam("floor")), else_=tasks.c.grants)
_NEXT_READY = (
    sa.select(tasks.c.idx, _GRANTS.label("grants"), tasks.c.attempts)
    .where(*_OF_GROUP)
    .order_by(tasks.c.idx)
    .limit(sa.bindparam("count"))
)
_LEND = (
    tasks.update()
    .where(*_OF_GROUP, tasks.c.idx <= sa.bindparam("last"))
    .values(loan=Loan.LENT.value, grants=_GRANTS + 1, pilot_id=sa.bindparam("pilot"), started=False)
)


def grant(tx: Tx, broker: Broker, session: Session, known_templates: set[int]) -> list[Grants]:
    pool = broker.pool
    allotment = allot(session, load_queue(tx, broker.catalog), load_shares(tx), pool, tx.now)
    pool.book(session, allotment.lanes, allotment.draining_for)
    _bind(tx, session, allotment.bound_to)
    if (allotment.grants or allotment.gangs) and not session.groups and session.allocation_id:
        tx.update(allocations, session.allocation_id, worked=True)
    for group in (*allotment.grants, *(group for group, _ in allotment.gangs)):
        pool.turn += 1
        pool.last_served[size_of(group)] = pool.turn
    for group, members in allotment.gangs:
        _lend_to_gang(tx, broker, members, group)
    granted = list(hand_out(tx, broker, session)) if session.seats else []
    for group, count in allotment.grants.items():
        session.held[group] = session.held.get(group, 0) + count
        granted += _lend(tx, broker, session, group, count, known_templates)
    for group, count in allotment.ahead.items():
        session.held[group] += count
        for batch in _lend(tx, broker, session, group, count, known_templates):
            batch["keep"] = 2 * AHEAD_SECONDS
            granted.append(batch)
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
        allotment = allot(session, queue, shares, broker.pool, tx.now)
        if allotment.grants or allotment.gangs or (session.draining_for and not allotment.draining_for):
            broker.wake(tx, [session.id])


def _bind(tx: Tx, session: Session, user_id: int | None) -> None:
    if user_id != session.bound_to:
        session.bound_to = user_id
        tx.update(pilots, session.id, bound_to=user_id)


def _take_next(tx: Tx, broker: Broker, group: Group, count: int, pilot_id: int | None) -> dict[int, sa.Row[Any]]:
    given = {"group": group.id, "floor": broker.grant_floor}
    chosen: dict[int, Any] = {row.idx: row for row in tx.db.execute(_NEXT_READY, {**given, "count": count})}
    tx.db.execute(_LEND, {**given, "last": max(chosen), "pilot": pilot_id})
    add_tallies(tx, group.id, ready=-len(chosen))
    return chosen


def _lend_to_gang(tx: Tx, broker: Broker, members: list[Session], group: Group) -> None:
    leader = members[0]
    ((index, template, row),) = broker.catalog.items(tx, group.bundle, _take_next(tx, broker, group, 1, None))
    if (command := _resolved(tx, broker, leader, group, template, index, row)) is None:
        return
    if group.needs.checkpoints:
        command = {**command, "checkpoint": archives_of(tx, group.bundle, [index]).get(index, [])}
    ranks, secret = list(layout(group, leader.offer, tx.now)), secrets.token_hex(16)
    hosts, addresses = [member.host for member in members], [member.addresses for member in members]
    for place, member in enumerate(members):
        gang = Gang(
            secret=secret, place=place, ranks=ranks, hosts=hosts, addresses=addresses, launcher=leader.offer.launcher
        )
        where = {"bundle_id": group.bundle, "idx": index, "position": place, "pilot_id": member.id}
        own = {**command, "gang": gang, "mpi_ranks": ranks[place]}
        tx.db.execute(seats.insert().values(**where, group_id=group.id, ranks=ranks[place], command=own))
        broker.pool.seat(member, [*member.seats, (group, group.needs.resources(ranks[place]))])
        _bind(tx, member, group.owner_id if member.is_bound_by(group) else member.bound_to)
    broker.wake(tx, [member.id for member in members[1:]])


def _lend(tx: Tx, broker: Broker, session: Session, group: Group, count: int, known: set[int]) -> list[Grants]:
    chosen = _take_next(tx, broker, group, count, session.id)

    def batch(part: int | None, command: Any, items: list[tuple[int, Any]]) -> Grants:
        lent = [(index, chosen[index].grants + 1, chosen[index].attempts + 1, row) for index, row in items]
        resources = list(group.resources)
        return Grants(
            bundle=group.bundle, owner=group.owner_id, part=part, template=command, resources=resources, tasks=lent
        )

    batches = []
    saved = archives_of(tx, group.bundle, chosen) if group.needs.checkpoints else {}
    for template, items in groupby(broker.catalog.items(tx, group.bundle, chosen), key=lambda item: item[1]):
        rows = [(index, row) for index, _, row in items]
        if template.has_late_values or saved:
            for index, row in rows:
                if (command := _resolved(tx, broker, session, group, template, index, row)) is not None:
                    batches.append(batch(None, {**command, "checkpoint": saved.get(index, [])}, [(index, [])]))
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
        return (resolve(filled, group, template, index, row, session.offer.ad) if template.has_late_values else filled)[
            0
        ]
    except (InputError, LookupError, TypeError, ValueError) as error:
        with broker.ledger(tx) as ledger:
            for task in ledger.load([(group.bundle, index)]).values():
                task.loan, task.pilot_id = Loan.NONE, None
                Verdict(Cause.HELD, str(error), HELD_UNEXPANDABLE).apply(ledger, task)
        broker.wake(tx, [session.id])
        return None
