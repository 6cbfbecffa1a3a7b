"""Put together the reasons for a bundle or a task."""

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.scheduling.demand import Demand, Queue, load_queue
from towline_broker.store.tables import IS_TROUBLED, Loan, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks.listing import state_counts
from towline_broker.tasks.policy import HELD_FOR_RUNTIME
from towline_broker.why.misfits import Candidate, misfit
from towline_broker.why.reason import Reason
from towline_broker.why.waiting import waiting
from towline_core.lifecycle import State

_MOST_REASONS = 10
_MOST_GROUPS = 200
_STARTING = "with a pilot, which is fetching inputs or about to start"


def explain_bundle(tx: Tx, broker: Broker, bundle: int) -> list[Reason]:
    queue = load_queue(tx, broker.catalog)
    own = [demand for demand in queue.demands if demand.group.bundle == bundle]
    ready = sorted((demand for demand in own if demand.ready), key=lambda demand: -demand.ready)
    reasons = _merged([reason for demand in ready[:_MOST_GROUPS] for reason in _of_ready(tx, broker, queue, demand)])
    if starting := sum(demand.lent for demand in own) - state_counts(tx, bundle).get("running", 0):
        reasons.append(Reason("starting", starting, _STARTING))
    return reasons + _troubles(tx, bundle, tasks.c.bundle_id == bundle)


def explain_task(tx: Tx, broker: Broker, bundle: int, index: int) -> list[Reason]:
    is_task = (tasks.c.bundle_id == bundle) & (tasks.c.idx == index)
    task = tx.db.execute(tasks.select().where(is_task)).one()
    if task.state != State.QUEUED:
        return _troubles(tx, bundle, is_task)
    earlier = [f"It is queued again: {task.reason}."] if task.reason else []
    if task.loan != Loan.NONE:
        doing = _STARTING if task.loan == Loan.LENT else "its last attempt is being stopped"
        return [Reason("starting", 1, doing, details=earlier, task=index)]
    queue = load_queue(tx, broker.catalog)
    reasons = _of_ready(tx, broker, queue, queue.by_group[task.group_id])
    for reason in reasons:
        reason.count, reason.task = 1, index
    reasons[0].details += earlier
    return reasons


def draft_misfits(tx: Tx, broker: Broker, draft: int) -> list[Reason]:
    """For the tasks of a draft that nothing could run."""
    candidates = _candidates(tx, broker)
    demands = [demand for demand in load_queue(tx, broker.catalog, draft=draft).demands if demand.ready]
    return _merged([reason for demand in demands if (reason := misfit(demand, candidates, tx.now))])


def can_progress(tx: Tx, broker: Broker) -> bool:
    queue = load_queue(tx, broker.catalog)
    ready = (demand for demand in queue.demands if queue.available(demand))
    return any(not reason.stuck for demand in ready for reason in _of_ready(tx, broker, queue, demand))


def _candidates(tx: Tx, broker: Broker) -> list[Candidate]:
    shapes = [offer for site in broker.sites.all(tx).values() if site.in_use for offer in site.offers.values()]
    pilots = [Candidate(session.offer, is_pilot=True) for session in broker.pool.sessions.values()]
    return pilots + [Candidate(offer, is_pilot=False) for offer in shapes]


def _of_ready(tx: Tx, broker: Broker, queue: Queue, demand: Demand) -> list[Reason]:
    found = misfit(demand, _candidates(tx, broker), tx.now)
    return [found] if found else waiting(tx, broker, queue, demand)


def _merged(reasons: list[Reason]) -> list[Reason]:
    by_message: dict[str, Reason] = {}
    for reason in reasons:
        if first := by_message.get(reason.message):
            first.count += reason.count
        else:
            by_message[reason.message] = reason
    # Those that can still progress come first, so that a cut never makes the whole look stuck.
    return sorted(by_message.values(), key=lambda reason: (reason.stuck, -reason.count))[:_MOST_REASONS]


def _troubles(tx: Tx, bundle: int, condition: sa.ColumnElement[bool]) -> list[Reason]:
    """Held, failed and cancelled tasks, by cause."""
    causes = (tasks.c.state, tasks.c.reason, tasks.c.hold_code)
    query = (
        sa.select(*causes, sa.func.count(), sa.func.min(tasks.c.idx)).where(condition, IS_TROUBLED).group_by(*causes)
    )
    found = tx.db.execute(query.order_by(sa.func.count().desc(), sa.func.min(tasks.c.idx)).limit(_MOST_REASONS))
    return [
        Reason(State(state).label, count, reason or "", _fix(bundle, state, hold_code), task=example)
        for state, reason, hold_code, count, example in found
    ]


def _fix(bundle: int, state: int, hold_code: int | None) -> str:
    if state != State.HELD:
        return f"`towline retry {bundle}` runs them again."
    if hold_code == HELD_FOR_RUNTIME:
        return f"Add a shape with a longer walltime, then use `towline release {bundle}`."
    return f"`towline release {bundle}` lets them run."
