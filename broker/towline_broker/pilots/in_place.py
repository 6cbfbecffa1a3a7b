"""A task that writes in place must not run twice at once, so a silent pilot keeps it until it must have stopped."""

import math

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.pilots.seats import open_seats
from towline_broker.scheduling.pool import Session
from towline_broker.store.tables import IS_LENT, Loan, pilots, tasks
from towline_broker.store.writer import Tx

# A pilot's deadline comes up to a minute before its wall time ends, and stopping a task takes a moment.
_MARGIN_SECONDS = 90.0
_SILENT = "it has stopped answering"


def may_still_write(tx: Tx, broker: Broker, session: Session) -> bool:
    """For a pilot whose lease is out. Once its owner holds or cancels those tasks, they keep it no longer."""
    groups = [group.id for group in session.groups if group.needs.in_place]
    if not groups or seconds_until_stopped(tx, broker, session) <= 0:
        return False
    lent = (tasks.c.pilot_id == session.id, IS_LENT, tasks.c.group_id.in_(groups), tasks.c.loan == Loan.LENT.value)
    seated = [seat for seat in open_seats(tx, session).values() if seat.group_id in groups and seat.loan == Loan.LENT]
    if not (seated or tx.db.scalar(sa.select(1).where(*lent).limit(1))):
        return False
    session.working, session.resting = False, _SILENT
    return True


def is_awaited(session: Session) -> bool:
    return session.resting == _SILENT


def seconds_until_stopped(tx: Tx, broker: Broker, session: Session) -> float:
    """At its wall time, or without one at its `orphan_timeout`, a pilot ends such tasks by itself."""
    if session.ends_at < math.inf:
        return session.ends_at - broker.pool.clock + _MARGIN_SECONDS
    description = tx.db.execute(sa.select(pilots.c.description).where(pilots.c.id == session.id)).scalar_one()
    return float(description.get("orphan_timeout", 0.0) - (broker.pool.clock - session.heard_at) + _MARGIN_SECONDS)
