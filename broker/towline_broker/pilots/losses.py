"""What becomes of the tasks of a pilot that has gone."""

from towline_broker.broker import Broker
from towline_broker.pilots.reports import take_back, unseat
from towline_broker.scheduling.pool import Session
from towline_broker.store.tables import IS_LENT, tasks
from towline_broker.tasks.ledger import Ledger


def take_all_back(ledger: Ledger, broker: Broker, session: Session, why: str) -> None:
    for task in ledger.select(tasks.c.pilot_id == session.id, IS_LENT):
        take_back(ledger, task, f"its pilot on {session.host} {why}")
    unseat(ledger, broker, session)
