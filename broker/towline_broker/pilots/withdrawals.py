"""Cancel tasks only if they have not started. Of one that is lent, only its pilot knows that, so it is asked."""

from collections.abc import Iterable

from towline_broker.broker import Broker
from towline_broker.scheduling.pool import Session
from towline_broker.store.tables import Loan
from towline_broker.tasks.ledger import Ledger, Task
from towline_broker.tasks.policy import Verdict
from towline_core.lifecycle import Cause, State
from towline_wire.sync import GrantId

_WITHDRAWN = Verdict(Cause.CANCELLED, "withdrawn before it started")


def withdraw(
    ledger: Ledger, broker: Broker, bundle: int, indexes: Iterable[int], *, insists: bool
) -> tuple[list[int], bool]:
    """Gives those that are cancelled by now, and whether a pilot has yet to answer. `insists` asks none."""
    tasks = ledger.load((bundle, index) for index in indexes).values()
    is_asking = False
    for task in (task for task in tasks if task.state in (State.WAITING, State.QUEUED, State.HELD)):
        session = broker.pool.sessions.get(task.pilot_id or 0)
        if insists or session is None or task.loan != Loan.LENT:
            _cancel(ledger, task)
            continue
        is_asking = True
        if (grant := (bundle, task.idx, task.grants)) not in session.withdrawn:
            session.withdrawn.add(grant)
            ledger.pilots_to_wake.add(session.id)
    return sorted(task.idx for task in tasks if task.state == State.CANCELLED), is_asking


def settle(ledger: Ledger, session: Session) -> list[GrantId]:
    """After the pilot's reports: cancel what it has given back, and give what it should still give back."""
    tasks = ledger.load(grant[:2] for grant in session.withdrawn)
    asked, session.withdrawn = session.withdrawn, set()
    for grant in asked:
        task = tasks.get(grant[:2])
        if task and (task.state, task.grants) == (State.QUEUED, grant[2]):
            if task.loan == Loan.LENT:
                session.withdrawn.add(grant)
            else:
                _cancel(ledger, task)
    return sorted(session.withdrawn)


def _cancel(ledger: Ledger, task: Task) -> None:
    _WITHDRAWN.apply(ledger, task)
    ledger.recall(task)
