"""Put together the reasons for a bundle or a task."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.pilots import in_place
from towline_broker.pilots.leases import overdue
from towline_broker.scheduling.current import current_queue
from towline_broker.scheduling.demand import Demand, Queue, load_queue
from towline_broker.store.tables import IS_LENT, IS_TROUBLED, Loan, bundles, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks import poison, probation
from towline_broker.tasks.counts import state_counts
from towline_broker.tasks.overruns import held_for_limits, with_growth
from towline_broker.tasks.periodic import releases_pending
from towline_broker.tasks.policy import HELD_BY_TOWLINE, HELD_FOR_RUNTIME, LIMIT_HOLDS
from towline_broker.why.by_history import estimates_for
from towline_broker.why.duplicated import duplicated
from towline_broker.why.misfits import Candidate, misfit
from towline_broker.why.parents import awaited
from towline_broker.why.planned import kept_back
from towline_broker.why.reason import Reason
from towline_broker.why.stopped import stopped
from towline_broker.why.waiting import capped, waiting
from towline_core.lifecycle import State
from towline_wire.units import format_duration

_MOST_REASONS = 10
_MOST_GROUPS = 200
_STARTING = "with a pilot, which is fetching inputs or about to start"
_REMEDIES = {
    poison.KILLED_PILOTS: "It may use up a node's memory or disk; set request_memory and request_disk.",
    poison.LOST_TOO_OFTEN: "Give it checkpoints, or keep it to steadier `sites`.",
    probation.FIRST_TASKS_FAILED: "Mend the cause, and run or submit it again. If the rest are sound,",
}


def explain_bundle(tx: Tx, broker: Broker, bundle: int) -> list[Reason]:
    queue = current_queue(tx, broker)
    own = [demand for demand in queue.demands if demand.group.bundle == bundle]
    ready = sorted((demand for demand in own if demand.ready), key=lambda demand: -demand.ready)
    reasons = _merged([*_of_ready(tx, broker, queue, ready[:_MOST_GROUPS])])
    states = state_counts(tx, bundle)
    starting = sum(demand.lent for demand in own) - states.get("running", 0)
    reasons += _paused(tx, bundle, states.get("queued", 0) - starting)
    if (trouble := broker.blobs.trouble or broker.room.shortage) and "running" in states:
        fix = "Make room there, or bring it back within reach. Pilots keep the outputs, and go on trying."
        reasons.insert(0, Reason("storage", states["running"], trouble, fix))
    reasons += awaited(tx, broker, bundle, states.get("waiting", 0))
    reasons += _cut_off(broker, bundle) + _still_writing(tx, broker, bundle) + duplicated(tx, bundle)
    if "held" in states and releases_pending(tx, broker, bundle):
        reasons.append(Reason("releasing", states["held"], "periodic_release will let held tasks run again"))
    if starting:
        sites = {s.site_id for s in broker.pool.sessions.values() if any(each.bundle == bundle for each in s.groups)}
        its_sites = (site for site in broker.sites.all(tx).values() if site.id in sites)
        known = estimates_for(max(own, key=lambda demand: demand.lent), its_sites, tx.now) if own else []
        reasons.append(Reason("starting", starting, _STARTING, details=_earlier_setback(tx, bundle) + known))
    return reasons + _troubles(tx, broker, bundle, tasks.c.bundle_id == bundle)


def explain_task(tx: Tx, broker: Broker, bundle: int, index: int) -> list[Reason]:
    is_task = (tasks.c.bundle_id == bundle) & (tasks.c.idx == index)
    task = tx.db.execute(tasks.select().where(is_task)).one()
    if task.state == State.WAITING:
        return awaited(tx, broker, bundle, 1, index)
    if task.state == State.RUNNING:
        return duplicated(tx, bundle, index)
    if task.state != State.QUEUED:
        return _troubles(tx, broker, bundle, is_task)
    earlier = [f"It is queued again: {task.reason}."] if task.reason else []
    if task.loan != Loan.NONE:
        doing = _STARTING if task.loan == Loan.LENT else "its last attempt is being stopped"
        return [Reason("starting", 1, doing, details=earlier, task=index)]
    queue = current_queue(tx, broker)
    reason, *_ = _paused(tx, bundle, 1) or _of_ready(tx, broker, queue, [queue.by_group[task.group_id]])
    return [replace(reason, count=1, task=index, details=list(dict.fromkeys(reason.details + earlier)))]


def draft_misfits(tx: Tx, broker: Broker, draft: int) -> list[Reason]:
    """For the tasks of a draft that nothing could run."""
    candidates, queue = _candidates(tx, broker), load_queue(tx, broker.catalog, draft=draft)
    reasons = (
        misfit(demand, candidates, tx.now) if queue.could_ever_lend(demand) else capped(queue, demand)
        for demand in queue.demands
    )
    return _merged([reason for reason in reasons if reason and reason.stuck])


def can_progress(tx: Tx, broker: Broker) -> bool:
    queue = current_queue(tx, broker)
    ready = (demand for demand in queue.demands if queue.available(demand))
    return any(not reason.stuck for reason in _of_ready(tx, broker, queue, ready)) or releases_pending(tx, broker)


def _earlier_setback(tx: Tx, bundle: int) -> list[str]:
    # The + 0 makes the planner read the few lent tasks, and not all of the bundle's.
    again = (IS_LENT, tasks.c.bundle_id + 0 == bundle, tasks.c.state == State.QUEUED.value, tasks.c.reason.is_not(None))
    found = tx.db.execute(sa.select(tasks.c.idx, tasks.c.reason).where(*again).limit(1))
    return [f"{bundle}.{index} is queued again: {reason}." for index, reason in found]


def _paused(tx: Tx, bundle: int, count: int) -> list[Reason]:
    if count and probation.is_holding(tx, bundle):
        return [Reason("holding", count, "they are being held, since the bundle's first tasks all failed")]
    if not (count and tx.db.scalar(sa.select(bundles.c.paused).where(bundles.c.id == bundle))):
        return stopped(tx, bundle, count)
    fix = f"The same `towline run` command resumes it, and `towline release {bundle}` gives it to the pool."
    return [Reason("paused", count, "its run ended early, so the bundle is paused", fix)]


def _cut_off(broker: Broker, bundle: int) -> list[Reason]:
    held: Counter[str] = Counter()
    for session in (session for session in overdue(broker) if not in_place.is_awaited(session)):
        held[session.offer.site] += sum(count for group, count in session.held.items() if group.bundle == bundle)
    message = "with pilots at site {0}, whose relay is down; their results come home once it is back"
    fix = "`towline site show {0}` says what is wrong, and `towline site remove {0}` lets the tasks run elsewhere."
    return [Reason("cut_off", count, message.format(site), fix.format(site)) for site, count in held.items() if count]


def _still_writing(tx: Tx, broker: Broker, bundle: int) -> list[Reason]:
    reasons = []
    fix = "If you know that its tasks have stopped, `towline hold` and then `towline release` run them at once."
    for session in filter(in_place.is_awaited, overdue(broker)):
        if count := sum(count for group, count in session.held.items() if group.bundle == bundle):
            left = format_duration(round(max(0.0, in_place.seconds_until_stopped(tx, broker, session))))
            message = f"the pilot on {session.host} is silent but may be writing in place, so it has {left} more"
            reasons.append(Reason("cut_off", count, message, fix))
    return reasons[:_MOST_REASONS]


def _candidates(tx: Tx, broker: Broker) -> list[Candidate]:
    shapes = [offer for site in broker.sites.all(tx).values() if site.in_use for offer in site.offers.values()]
    pilots = [Candidate(session.offer, is_pilot=True) for session in broker.pool.sessions.values()]
    return pilots + [Candidate(offer, is_pilot=False) for offer in shapes]


def _of_ready(tx: Tx, broker: Broker, queue: Queue, demands: Iterable[Demand]) -> Iterator[Reason]:
    candidates = _candidates(tx, broker)
    for demand in demands:
        if reason := misfit(demand, candidates, tx.now):
            yield with_growth(tx, demand.group, reason)
            continue
        kept = kept_back(demand, tx.now) if queue.could_ever_lend(demand) else None
        if kept:
            yield kept
        if others := demand.ready - (kept.count if kept else 0):
            yield replace(waiting(tx, broker, queue, demand), count=others)


def _merged(reasons: list[Reason]) -> list[Reason]:
    by_message: dict[str, Reason] = {}
    for reason in reasons:
        if first := by_message.get(reason.message):
            first.count += reason.count
        else:
            by_message[reason.message] = reason
    # Those that can still progress come first, so that a cut never makes the whole look stuck.
    return sorted(by_message.values(), key=lambda reason: (reason.stuck, -reason.count))[:_MOST_REASONS]


def _troubles(tx: Tx, broker: Broker, bundle: int, condition: sa.ColumnElement[bool]) -> list[Reason]:
    """Held, failed and cancelled tasks, by cause."""
    causes = (tasks.c.state, tasks.c.reason, tasks.c.hold_code, tasks.c.hold_subcode)
    within_limits = sa.func.coalesce(tasks.c.hold_code, 0).not_in([code for code, _ in LIMIT_HOLDS.values()])
    query = sa.select(*causes, sa.func.count(), sa.func.min(tasks.c.idx)).where(condition, IS_TROUBLED, within_limits)
    query = query.group_by(*causes)
    offers = [candidate.offer for candidate in _candidates(tx, broker)]
    found = tx.db.execute(query.order_by(sa.func.count().desc(), sa.func.min(tasks.c.idx)).limit(_MOST_REASONS))
    return list(held_for_limits(tx, broker, condition, offers)) + [
        Reason(State(state).label, count, reason or "", _fix(bundle, state, *codes), task=example)
        for state, reason, *codes, count, example in found
    ]


def _fix(bundle: int, state: int, hold_code: int | None, subcode: int | None) -> str:
    if state != State.HELD:
        return f"`towline retry {bundle}` runs them again."
    if hold_code == HELD_FOR_RUNTIME:
        return f"Add a shape with a longer walltime, then use `towline release {bundle}`."
    if hold_code == HELD_BY_TOWLINE and subcode in _REMEDIES:
        return f"{_REMEDIES[subcode]} `towline release {bundle}` lets them run."
    return f"`towline release {bundle}` lets them run."
