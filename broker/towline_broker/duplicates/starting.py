"""The chore that books duplicates on pilots, and wakes the pilots that have one to start or to stop."""

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.duplicates import copies
from towline_broker.duplicates.choice import Choice, Running, choose_duplicates, last_demands
from towline_broker.pilots.granting import bind, command_for
from towline_broker.pilots.leases import mend_pool
from towline_broker.pilots.seats import book_seats
from towline_broker.scheduling.current import current_queue
from towline_broker.store.duplicate_tables import duplicates
from towline_broker.store.prepared import Among, Prepared
from towline_broker.store.tables import IS_LENT, IS_STOPPED, allocations, bundles, tasks, users
from towline_broker.store.writer import Tx
from towline_core.errors import InputError
from towline_core.lifecycle import State

_MOST_AT_ONCE = 100

_d = duplicates.c
_HAS_HAD_ONE = sa.exists().where(_d.bundle_id == tasks.c.bundle_id, _d.idx == tasks.c.idx, _d.grant == tasks.c.grants)
_RUNNING = Prepared(
    sa.select(*tasks.c["group_id", "idx", "pilot_id", "since"])
    .where(IS_LENT, Among(tasks.c.group_id, "groups"), tasks.c.state == State.RUNNING.value, ~_HAS_HAD_ONE)
    # A grant from before a restore may have had one that the store knows nothing of.
    .where(tasks.c.grants > sa.bindparam("floor"))
)
_MAY_START = (
    sa.select(bundles.c.id)
    .join(users, users.c.id == bundles.c.owner_id)
    .where(Among(bundles.c.id, "bundles"), ~bundles.c.paused, sa.not_(sa.func.coalesce(IS_STOPPED, False)))
)


def attend_to_duplicates(tx: Tx, broker: Broker) -> None:
    mend_pool(tx, broker)
    broker.wake(tx, [copy.holder_id for copy in copies.all_open(tx) if copy.command is not None or not copy.is_wanted])
    if not any(broker.pool.answering_with_room()):
        return
    queue = current_queue(tx, broker)
    if not (groups := [demand.group for demand in last_demands(queue)]):
        return
    may_start = set(tx.db.scalars(_MAY_START, {"bundles": sorted({group.bundle for group in groups})}))
    group_ids = [group.id for group in groups if group.bundle in may_start]
    running = map(Running._make, _RUNNING.rows(tx, groups=group_ids, floor=broker.grant_floor))
    for choice in list(choose_duplicates(running, queue, broker.pool, tx.now))[:_MOST_AT_ONCE]:
        _book(tx, broker, choice)


def _book(tx: Tx, broker: Broker, choice: Choice) -> None:
    session, group = choice.session, broker.catalog.group(tx, choice.task.group_id)
    ((index, template, row),) = broker.catalog.items(tx, group.bundle, [choice.task.idx])
    try:
        command = command_for(session, group, template, index, row)
    except (InputError, LookupError, TypeError, ValueError):
        return
    if command.get("destination") or command.get("folder"):
        return  # our own client refuses these
    key = {"bundle_id": group.bundle, "idx": index}
    grant, attempt = tx.db.execute(sa.select(*tasks.c["grants", "attempts"]).filter_by(**key)).one()
    where = {"pilot_id": session.id, "holder_id": session.id}
    what = {"group_id": group.id, "attempt": attempt, "reason": choice.reason, "command": command}
    tx.db.execute(duplicates.insert().values(**key, grant=grant, **where, **what))
    if session.is_bound_by(group):
        bind(tx, session, group.owner_id)
    if session.allocation_id:
        tx.update(allocations, session.allocation_id, worked=True)
    book_seats(tx, broker, session)
    broker.wake(tx, [session.id])
