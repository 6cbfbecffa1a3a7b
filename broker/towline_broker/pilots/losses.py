"""What becomes of the tasks of a pilot that has gone."""

from towline_broker.broker import Broker
from towline_broker.duplicates import copies
from towline_broker.pilots.reports import take_back, unseat
from towline_broker.pilots.seats import open_seats
from towline_broker.scheduling.pool import Session
from towline_broker.store.tables import IS_LENT, Loan, tasks
from towline_broker.tasks import poison
from towline_broker.tasks.ledger import Ledger, Task
from towline_core.lifecycle import State

_DEATHS = ("was killed", "stopped answering", "ended with its allocation")


def take_all_back(ledger: Ledger, broker: Broker, session: Session, why: str) -> None:
    held = ledger.select(tasks.c.pilot_id == session.id, IS_LENT)
    seated = ledger.load(grant[:2] for grant in open_seats(ledger.tx, session)).values()
    heard = ledger.tx.now - (broker.pool.clock - session.heard_at)
    ran = [
        (task, max(0.0, heard - (task.since or heard)) if task.state == State.RUNNING else 0.0)
        for task in (*held, *seated)
        if _may_have_run(ledger, task)
    ]
    for task in held:
        take_back(ledger, task, f"its pilot on {session.host} {why}")
    unseat(ledger, broker, session)
    for copy in copies.held_by(ledger.tx, session.id):
        copies.end(ledger, copy, None)
    if has_died(session, why):
        poison.note_death(ledger, ran, broker.lease)


def has_died(session: Session, why: str) -> bool:
    return why in _DEATHS and not session.dismissed


def _may_have_run(ledger: Ledger, task: Task) -> bool:
    """A task can kill its pilot before its start is reported, but one with large inputs was more likely fetching."""
    needs = ledger.group(task).needs
    return task.loan == Loan.LENT and (task.state == State.RUNNING or not (needs.bulky or needs.own_inputs))
