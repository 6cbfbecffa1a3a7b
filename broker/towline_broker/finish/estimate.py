"""The one estimate of a bundle's finishing time. It reads counts, the latest endings and the tasks that are lent."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.finish.deadline import bound_groups, standing
from towline_broker.finish.lanes import Lanes, life_left, successors, time_for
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
_STEPS_PER_RUN = 20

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
    now, sessions = tx.now, broker.pool.sessions
    weights = {demand: demand.ready or demand.lent / len(runtimes) for demand in runtimes}
    mean = sum(runtimes[demand] * weight for demand, weight in weights.items()) / sum(weights.values())
    ends: list[float] = []
    supply: list[Lanes] = []
    running = {row[:2]: row[2:] for row in _RUNNING.rows(tx, groups=[demand.group.id for demand in runtimes])}
    starting = {
        (s.id, g.id): n for s in sessions.values() for g, n in s.lanes.items() if queue.by_group.get(g.id) in runtimes
    }
    for pilot_id, group_id in running.keys() | starting.keys():
        demand, session = queue.by_group[group_id], sessions.get(pilot_id)
        count, mean_start, last_start = running.get((pilot_id, group_id), (0, now, now))
        left, needs = max(0.0, mean_start + runtimes[demand] - now), demand.group.needs
        if session is None:  # they span several pilots
            ends.append(last_start + runtimes[demand])
            supply.append(Lanes(count, left, mean))
            continue
        life, known = life_left(session, now), session.offer.estimate
        if count and left > life:
            unstarted += count * ((left - life) / mean if needs.checkpoints else 1)
        elif count:
            ends.append(last_start + runtimes[demand])
        idle = max(0, starting.get((pilot_id, group_id), 0) - count)
        staging = known.staging.seconds(needs.bulky, session.cached) if known else 0.0
        supply += [Lanes(count, left, mean, life), Lanes(idle, staging, mean, life)]
        supply += successors(session, needs, count + idle, mean, life)
    if unstarted:
        supply += _to_come(tx, broker, queue, max(weights, key=weights.__getitem__), mean)
        if (seconds := time_for(unstarted, _merged(supply, mean / _STEPS_PER_RUN))) is None:
            return None
        ends.append(now + max([seconds, *(runtimes[demand] for demand in runtimes if demand.ready)]))
    return max(ends, default=None)


def _to_come(tx: Tx, broker: Broker, queue: Queue, demand: Demand, runtime: float) -> Iterator[Lanes]:
    """Of the queued allocations whose wait is known, if no other bundle may get them."""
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
            yield from successors(room, group.needs, number, runtime, -min(room.waited, wait.seconds))


def _merged(supply: list[Lanes], step: float) -> list[Lanes]:
    """Thousands of pilots make few kinds of lanes."""
    numbers: Counter[tuple[float, float, float]] = Counter()
    firsts: dict[tuple[float, float, float], Lanes] = {}
    for lanes in supply:
        key = (lanes.free_in // step, lanes.seconds, min(lanes.until, 1e18) // step)
        numbers[key] += lanes.number  # type: ignore[assignment]
        firsts.setdefault(key, lanes)
    return [firsts[key]._replace(number=number) for key, number in numbers.items() if number]
