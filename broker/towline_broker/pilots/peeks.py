"""Ask a pilot what a running task has printed. Nothing of it is stored, and nothing is sent unless someone follows."""

import secrets
from concurrent.futures import Future

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.scheduling.pool import Session
from towline_broker.store.tables import seats, tasks
from towline_broker.store.writer import Tx
from towline_core.lifecycle import State
from towline_wire.sync import Glimpse, Peek

_MOST_OPEN = 64


def ask(
    tx: Tx, broker: Broker, bundle: int, index: int, attempt: int, offsets: tuple[int, int]
) -> Future[Glimpse] | None:
    """None unless that attempt is running. The answer may never come."""
    task = tx.db.execute(tasks.select().where(tasks.c.bundle_id == bundle, tasks.c.idx == index)).one()
    leader = sa.select(seats.c.pilot_id).where(seats.c.bundle_id == bundle, seats.c.idx == index, seats.c.position == 0)
    session = broker.pool.sessions.get(task.pilot_id or tx.db.scalar(leader) or 0)
    if session is None or (task.state, task.attempts) != (State.RUNNING, attempt):
        return None
    name = secrets.token_hex(8)
    session.peeks = [*session.peeks[-_MOST_OPEN:], Peek(id=name, grant=(bundle, index, task.grants), offsets=offsets)]
    session.glimpses = {**dict(list(session.glimpses.items())[-_MOST_OPEN:]), name: Future()}
    broker.wake(tx, [session.id])
    return session.glimpses[name]


def exchange(broker: Broker, session: Session, glimpses: list[Glimpse]) -> list[Peek]:
    """Take a pilot's answers, and give it the new questions."""
    for glimpse in glimpses:
        if not hand_over(session, glimpse):
            broker.news.tell("glimpse", (session.id, glimpse))
    peeks, session.peeks = session.peeks, []
    return peeks


def hand_over(session: Session, glimpse: Glimpse) -> bool:
    """Says whether it was asked for through this broker."""
    awaited = session.glimpses.pop(glimpse["id"], None)
    if awaited and awaited.set_running_or_notify_cancel():
        awaited.set_result(glimpse)
    return awaited is not None
