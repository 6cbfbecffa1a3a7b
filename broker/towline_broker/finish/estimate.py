"""The one estimate of a bundle's finishing time. It reads counts, the latest endings and the tasks that are lent."""

from statistics import fmean
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.finish.course import Course, Starts
from towline_broker.finish.deadline import bound_groups, standing
from towline_broker.finish.rate import latest_endings, recent_rate
from towline_broker.scheduling.current import current_queue
from towline_broker.scheduling.demand import Demand, Queue
from towline_broker.scheduling.matching import layout, obstacle, room_needed
from towline_broker.sites.decisions import all_rooms
from towline_broker.sites.situation import open_allocations
from towline_broker.store.prepared import Among, Prepared
from towline_broker.store.tables import IS_LENT, tasks
from towline_broker.store.writer import Tx
from towline_core.lifecycle import State

# Any later, and what was expected has plainly not happened.
_OVERDUE_SECONDS = 5.0
_OVERDUE_WAITS = 2.0
_GROUPS_CHECKED = 50

_RUNNING = Prepared(
    sa.select(*tasks.c["pilot_id", "group_id"], sa.func.count(), sa.func.avg(tasks.c.since), sa.func.max(tasks.c.since))
    .where(IS_LENT, Among(tasks.c.group_id, "groups"), tasks.c.state == State.RUNNING.value)
    .group_by(*tasks.c["pilot_id", "group_id"])
)


def with_finish(tx: Tx, broker: Broker, status: dict[str, Any]) -> dict[str, Any]:
    finish, bound = _finishing_time(tx, broker, status), bound_groups(tx, broker, status["bundle"])
    return status | {"finish": finish} | (standing(bound, finish, tx.now)._asdict() if bound else {})


def _finishing_time(tx: Tx, broker: Broker, status: dict[str, Any]) -> float | None:
    """When the tasks that can go on will have ended. None where it would be a guess."""
    states = status["states"]
    if status["open"] or status["paused"] or not states.keys() & {"queued", "running"}:
        return None
    queue = current_queue(tx, broker)
    own = [demand for demand in queue.demands if demand.group.bundle == status["bundle"]]
    unstarted = states.get("queued", 0) + states.get("waiting", 0)
    is_stopped = sum(demand.ready + demand.lent for demand in own) < states.get("queued", 0) + states.get("running", 0)
    if is_stopped or not all(_could_run(tx, broker, demand) for demand in own[:_GROUPS_CHECKED] if demand.ready):
        return None
    runtimes = _runtimes(own)
    if kept := [(demand, demand.timing.wait) for demand in own if demand.timing and demand.timing.wait]:
        if not runtimes or "waiting" in states:
            return None
        return max(max(wait.last_start, tx.now) + runtimes[demand] for demand, wait in kept)
    finish = _by_rate(tx, status["bundle"], unstarted, states.get("running", 0)) if unstarted else None
    if finish is None and runtimes and "waiting" not in states:
        finish = _by_lanes(tx, broker, queue, runtimes, unstarted)
    return max(finish, tx.now) if finish and finish > tx.now - _OVERDUE_SECONDS else None


def _could_run(tx: Tx, broker: Broker, demand: Demand) -> bool:
    shapes = (offer for site in broker.sites.all(tx).values() if site.in_use for offer in site.offers.values())
    pilots = (session.offer for session in broker.pool.sessions.values())
    return any(obstacle(demand, offer, tx.now) is None for offers in (shapes, pilots) for offer in offers)


def _runtimes(own: list[Demand]) -> dict[Demand, float]:
    """Empty unless each group's is known. One that has not been measured is taken to be like the others."""
    samples = sum(demand.samples for demand in own)
    usual = sum(demand.typical * demand.samples for demand in own) / samples if samples else None
    found = {each: each.typical if each.samples else each.group.needs.expected_runtime or usual for each in own}
    known = {demand: max(seconds, 1e-3) for demand, seconds in found.items() if seconds is not None}
    return known if len(known) == len(own) else {}


def _by_rate(tx: Tx, bundle: int, unstarted: int, running: int) -> float | None:
    endings = [(each.time, each.runtime) for each in latest_endings(tx, bundle)]
    rate = recent_rate(endings, running, tx.now)
    return max(endings)[0] + (unstarted + running) / rate if rate else None


def _by_lanes(tx: Tx, broker: Broker, queue: Queue, runtimes: dict[Demand, float], unstarted: int) -> float | None:
    weights = {demand: demand.ready or demand.lent / len(runtimes) for demand in runtimes}
    course = Course(fmean(runtimes.values(), weights.values()), unstarted, tx.now)
    found = _RUNNING.rows(tx, groups=[demand.group.id for demand in runtimes])
    running = {(pilot_id, group_id): Starts(*starts) for pilot_id, group_id, *starts in found}
    for session in broker.pool.sessions.values():
        for group in session.held.keys() | session.lanes.keys():
            if (demand := queue.by_group.get(group.id)) in runtimes:
                started = running.pop((session.id, group.id), None)
                course.add_pilot(session, group.needs, runtimes[demand], session.lanes.get(group, 0), started)
    for (_, group_id), started in running.items():
        course.add_gangs(runtimes[queue.by_group[group_id]], started)
    if unstarted:
        _add_queued_allocations(tx, broker, queue, max(weights, key=weights.__getitem__), course)
    return course.finish(max((runtimes[demand] for demand in runtimes if demand.ready), default=0.0))


def _add_queued_allocations(tx: Tx, broker: Broker, queue: Queue, demand: Demand, course: Course) -> None:
    """Those whose wait is known, if no other bundle may get them."""
    group, now = demand.group, tx.now
    if demand.caps or any(other.ready and other.group.bundle != group.bundle for other in queue.demands):
        return
    for room in all_rooms(broker.pool, broker.lease, broker.sites.all(tx), open_allocations(tx), now):
        wait = room.offer.estimate and room.offer.estimate.wait
        if not (room.line and wait and room.suits(demand, now)) or wait.is_lower_bound:
            continue
        if room.waited <= _OVERDUE_WAITS * wait.seconds + _OVERDUE_SECONDS:
            parts = room_needed(group, room.offer, now).copies_in(room.free)
            number = parts / (len(layout(group, room.offer, now)) or 1)
            course.add_allocations(room, group.needs, number, -min(room.waited, wait.seconds))
