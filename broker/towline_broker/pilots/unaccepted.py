"""Take tasks back from a pilot whose owner their own owner no longer accepts."""

from towline_broker.broker import Broker
from towline_broker.duplicates import copies
from towline_broker.pilots.seats import open_seats
from towline_broker.scheduling.pool import Session
from towline_broker.store.tables import IS_LENT, Loan, tasks
from towline_broker.store.writer import Tx
from towline_core.lifecycle import Cause, State


def recall_unaccepted(tx: Tx, broker: Broker, session: Session) -> int:
    """Void its grants from users who do not accept its owner. Gives how many of its `groups` those are."""
    terms = session.offer.terms
    if terms.accepted_by is None:
        return 0
    unaccepted = [group for group in session.groups if not terms.is_accepted_by(group.owner)]
    if unaccepted:
        for copy in copies.held_by(tx, session.id):
            if any(group.id == copy.group_id for group in unaccepted):
                copies.change(tx, copy, called_off=True)
        with broker.ledger(tx) as ledger:
            seated = ledger.load(grant[:2] for grant in open_seats(tx, session)).values()
            for task in (*ledger.select(tasks.c.pilot_id == session.id, IS_LENT), *seated):
                if task.loan == Loan.LENT and not terms.is_accepted_by(ledger.group(task).owner):
                    if task.state == State.RUNNING:
                        reason = f"its pilot on {session.host} is {terms.provider}'s, who is no longer accepted"
                        ledger.move(task, Cause.INTERRUPTED, reason, in_attempt=True)
                    ledger.recall(task)
    return len(unaccepted)
