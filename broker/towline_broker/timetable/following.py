"""Put the queue under the plan for its flexible groups. A sync only follows a plan; any other job may make one."""

import logging
import time

from towline_broker.broker import Broker
from towline_broker.planner.planner import make_plan
from towline_broker.scheduling.demand import Demand, Queue
from towline_broker.scheduling.plan import Plan, Timing
from towline_broker.store.writer import Tx
from towline_broker.timetable.outlook import gather

log = logging.getLogger(__name__)


def follow_plan(tx: Tx, broker: Broker, queue: Queue, *, in_sync: bool) -> None:
    timetable, flexible = broker.timetable, [demand for demand in queue.demands if demand.group.needs.optimize]
    timetable.is_needed = bool(flexible)
    if not flexible:
        return
    if not in_sync:
        _replan_if_due(tx, broker, queue, flexible)
    queue.follow(timetable.plan, tx.now)
    if unplanned := [demand for demand in flexible if not timetable.knows(demand)]:
        _keep_back(tx, broker, unplanned)
        if in_sync:
            broker.signal(tx, broker.work_appeared)


def _replan_if_due(tx: Tx, broker: Broker, queue: Queue, flexible: list[Demand]) -> None:
    manned = {session.site_id for session in broker.pool.sessions.values() if session.working}
    counts = [(demand.group.id, demand.ready, demand.lent, demand.samples) for demand in queue.demands]
    sites = [(site.id, site.mode, site.in_use, site.changed) for site in broker.sites.all(tx).values()]
    grounds = counts, manned, sites, [broker.forecasts.of(tx, site_id) for site_id, *_ in sites]
    if not broker.timetable.is_due(flexible, grounds, tx.now):
        return
    began = time.thread_time()
    outlook = gather(tx, broker, manned)
    try:
        plan = make_plan(queue, outlook, tx.now)
    except Exception:  # this job also serves everyone else
        log.exception("planning failed, so flexible work runs now")
        plan = Plan()
    broker.timetable.adopt(plan, flexible, grounds, tx.now, time.thread_time() - began)


def _keep_back(tx: Tx, broker: Broker, unplanned: list[Demand]) -> None:
    """For the moment until the next plan."""
    specs = [site.spec for site in broker.sites.all(tx).values() if site.in_use]
    for demand in unplanned if any(spec.forecast for spec in specs) else ():
        lapses = (demand.group.needs.finish_by or 0.0) - 2 * (demand.runtime or 0.0)
        if tx.now < lapses:
            demand.timing = Timing(demand.ready, dict.fromkeys(spec.name for spec in specs), lapses)
