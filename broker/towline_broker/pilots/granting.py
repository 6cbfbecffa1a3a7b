"""Lend tasks to a pilot, and wake the pilots that would get some."""

import secrets
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.pilots.seats import hand_out
from towline_broker.scheduling.allot import AHEAD_SECONDS, Allotment, allot
from towline_broker.scheduling.current import current_queue
from towline_broker.scheduling.demand import Queue
from towline_broker.scheduling.matching import layout
from towline_broker.scheduling.pool import Session
from towline_broker.scheduling.shares import load_shares
from towline_broker.store.prepared import Prepared
from towline_broker.store.tables import IS_READY, Loan, allocations, pilots, seats, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks.catalog import Group, Template
from towline_broker.tasks.checkpoints import archives_of
from towline_broker.tasks.late_values import resolve
from towline_broker.tasks.policy import HELD_UNEXPANDABLE, Verdict
from towline_broker.tasks.tallies import add_all_tallies
from towline_broker.timetable.clocks import may_be_slowed, planned_clock
from towline_core.errors import InputError
from towline_core.lifecycle import Cause
from towline_wire.gang import Gang
from towline_wire.sync import Grants

_OF_GROUP = (tasks.c.group_id == sa.bindparam("group"), IS_READY)
# After a restore the counts leap, or a pilot could be granted again what it still holds from after the backup.
_GRANTS = sa.case((tasks.c.grants < sa.bindparam("floor"), sa.bindparam("floor")), else_=tasks.c.grants)
_NEXT_READY = Prepared(
    sa.select(tasks.c.idx, _GRANTS.label("grants"), tasks.c.attempts)
    .where(*_OF_GROUP)
    .order_by(tasks.c.idx)
    .limit(sa.bindparam("count"))
)
_LEND = Prepared(
    tasks.update()
    .where(*_OF_GROUP, tasks.c.idx.between(sa.bindparam("first"), sa.bindparam("last")))
    .values(loan=Loan.LENT.value, grants=_GRANTS + 1, pilot_id=sa.bindparam("pilot"), started=False)
)


@dataclass(slots=True)
class _Lending:
    """Some of a group's next tasks, for one pilot, or with no session for a gang."""

    session: Session | None
    group: Group
    count: int
    is_ahead: bool = False
    clock: int | None = None  # of its GPUs, if that is not the full one
    chosen: dict[int, tuple[int, int]] = field(default_factory=dict)  # by index, the grants and attempts so far


def grant(tx: Tx, broker: Broker, known_templates: dict[Session, set[int]]) -> dict[Session, list[Grants]]:
    """Deal to these pilots in turn, and then lend each group's tasks to all of them at once."""
    if not known_templates:
        return {}
    queue, shares = current_queue(tx, broker, in_sync=True), load_shares(tx)
    lendings: list[_Lending] = []
    for session in known_templates:
        lendings += _carry_out(tx, broker, queue, session, allot(session, queue, shares, broker.pool, tx.now))
        queue.drop_reservations()
    _take_next(tx, broker, lendings)
    granted = {session: list(hand_out(tx, broker, session)) if session.seats else [] for session in known_templates}
    for lending in lendings:
        assert lending.session
        granted[lending.session] += _batches(tx, broker, lending.session, lending, known_templates[lending.session])
    return granted


def _carry_out(tx: Tx, broker: Broker, queue: Queue, session: Session, allotment: Allotment) -> list[_Lending]:
    """Gives what is left to lend."""
    pool = broker.pool
    pool.book(session, allotment.lanes, allotment.draining_for)
    bind(tx, session, allotment.bound_to)
    if not (allotment.grants or allotment.gangs or allotment.ahead):
        return []
    if not session.groups and session.allocation_id:
        tx.update(allocations, session.allocation_id, worked=True)
    pool.note_served((*allotment.grants, *(group for group, _ in allotment.gangs)))
    for group, members in allotment.gangs:
        _lend_to_gang(tx, broker, members, group, planned_clock(tx, broker.timetable, session, queue, group))
    lendings = [_Lending(session, group, count) for group, count in allotment.grants.items()]
    lendings += [_Lending(session, group, count, is_ahead=True) for group, count in allotment.ahead.items()]
    for lending in lendings:
        session.held[lending.group] = session.held.get(lending.group, 0) + lending.count
        lending.clock = planned_clock(tx, broker.timetable, session, queue, lending.group)
    return lendings


def wake_for_work(tx: Tx, broker: Broker) -> None:
    """Deal the queue out on paper, and wake only the pilots that get something."""
    with_room = list(broker.pool.answering_with_room())
    if not (with_room or broker.timetable.is_needed):  # a plan is renewed by reading the queue
        return
    queue, shares = current_queue(tx, broker), load_shares(tx)
    for session in with_room:
        if not any(demand.ready for demand in queue.demands):
            return
        allotment = allot(session, queue, shares, broker.pool, tx.now)
        if allotment.grants or allotment.gangs or (session.draining_for and not allotment.draining_for):
            broker.wake(tx, [session.id])


def bind(tx: Tx, session: Session, user_id: int | None) -> None:
    if user_id != session.bound_to:
        session.bound_to = user_id
        tx.update(pilots, session.id, bound_to=user_id)


def _take_next(tx: Tx, broker: Broker, lendings: list[_Lending]) -> None:
    """Choose each one's tasks, and mark them as lent."""
    by_group: defaultdict[int, list[_Lending]] = defaultdict(list)
    for lending in lendings:
        by_group[lending.group.id].append(lending)
    spans = []
    for group_id, its in by_group.items():
        given = {"group": group_id, "floor": broker.grant_floor}
        ready = iter(_NEXT_READY.rows(tx, **given, count=sum(lending.count for lending in its)))
        for lending in its:
            chosen = lending.chosen = {index: (grants, tries) for index, grants, tries in islice(ready, lending.count)}
            pilot_id = lending.session.id if lending.session else None
            spans.append({**given, "first": min(chosen), "last": max(chosen), "pilot": pilot_id})
    _LEND.run_for_each(tx, spans)
    taken = {group_id: {"ready": -sum(len(each.chosen) for each in its)} for group_id, its in by_group.items()}
    add_all_tallies(tx, taken)


def _lend_to_gang(tx: Tx, broker: Broker, members: list[Session], group: Group, clock: int | None) -> None:
    leader, lending = members[0], _Lending(None, group, 1)
    _take_next(tx, broker, [lending])
    ((index, template, row),) = broker.catalog.items(tx, group.bundle, lending.chosen)
    if (command := _resolved(tx, broker, leader, group, template, index, row)) is None:
        return
    if group.needs.checkpoints:
        command = {**command, "checkpoint": archives_of(tx, group.bundle, [index]).get(index, [])}
    if clock and may_be_slowed(command):
        command = {**command, "gpu_clock": clock}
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
        bind(tx, member, group.owner_id if member.is_bound_by(group) else member.bound_to)
    broker.wake(tx, [member.id for member in members[1:]])


def _batches(tx: Tx, broker: Broker, session: Session, lending: _Lending, known: set[int]) -> list[Grants]:
    group, chosen = lending.group, lending.chosen

    def batch(part: int | None, command: Any, items: list[tuple[int, Any]], clock: int | None) -> Grants:
        lent = [(index, chosen[index][0] + 1, chosen[index][1] + 1, row) for index, row in items]
        resources = list(group.resources)
        grants = Grants(
            bundle=group.bundle, owner=group.owner_id, part=part, template=command, resources=resources, tasks=lent
        )
        if lending.is_ahead:
            grants["keep"] = 2 * AHEAD_SECONDS
        if clock:
            grants["gpu_clock"] = clock
        return grants

    batches = []
    saved = archives_of(tx, group.bundle, chosen) if group.needs.checkpoints else {}
    risks = _risks(session) if group.needs.checkpoints else []
    for template, items in groupby(broker.catalog.items(tx, group.bundle, chosen), key=lambda item: item[1]):
        rows = [(index, row) for index, _, row in items]
        clock = lending.clock if lending.clock and may_be_slowed(template.sections["command"]) else None
        if template.has_late_values or saved or risks:
            for index, row in rows:
                if (command := _resolved(tx, broker, session, group, template, index, row)) is not None:
                    if risks and isinstance(rules := command.get("checkpointing"), dict):
                        command = {**command, "checkpointing": {**rules, "risks": risks}}
                    batches.append(batch(None, {**command, "checkpoint": saved.get(index, [])}, [(index, [])], clock))
        else:
            command = None if template.part_id in known else template.sections["command"]
            batches.append(batch(template.part_id, command, rows, clock))
            known.add(template.part_id)
    return batches


def _risks(session: Session) -> list[tuple[float, float]]:
    """From these the pilot chooses when to save, since it alone knows what that costs."""
    survival = session.offer.estimate and session.offer.estimate.survival
    return list(zip(survival.ages, survival.rates, strict=True)) if survival and survival.is_mortal else []


def command_for(session: Session, group: Group, template: Template, index: int, row: Any) -> Any:
    filled = [template.fill_command(index, row), template.fill_delivery(index, row)]
    return (resolve(filled, group, template, index, row, session.offer.ad) if template.has_late_values else filled)[0]


def _resolved(tx: Tx, broker: Broker, session: Session, group: Group, template: Template, index: int, row: Any) -> Any:
    """The task's command for this pilot. If it has none, the task is held."""
    try:
        return command_for(session, group, template, index, row)
    except (InputError, LookupError, TypeError, ValueError) as error:
        with broker.ledger(tx) as ledger:
            for task in ledger.load([(group.bundle, index)]).values():
                task.loan, task.pilot_id = Loan.NONE, None
                Verdict(Cause.HELD, str(error), HELD_UNEXPANDABLE).apply(ledger, task)
        broker.wake(tx, [session.id])
        return None
