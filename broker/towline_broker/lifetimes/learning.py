"""Keep the estimates on the offers, and the steering of the queue, up to date with the store."""

from collections import defaultdict

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.lifetimes.history import site_estimates
from towline_broker.lifetimes.steering import steer
from towline_broker.lifetimes.survey import Starts
from towline_broker.scheduling.demand import Queue
from towline_broker.sites.situation import open_allocations, situation
from towline_broker.store.prepared import Prepared
from towline_broker.store.tables import IS_LENT, seats, tasks
from towline_broker.store.writer import Tx
from towline_core.lifecycle import State
from towline_core.site import Shape

# Each is done less often as it gets dearer, so that it takes about a hundredth of the store's time.
_LEARNING_SECONDS, _LEARNING_SECONDS_PER_PILOT = 2.0, 0.01
_STEERING_SECONDS, _STEERING_SECONDS_PER_PILOT = 1.0, 0.01
# A new group is steered at once, except in a large pool, where a stream of them could take all the time.
_SMALL_POOL, _NEWS_SECONDS_PER_PILOT = 200, 0.002

_STARTS = Prepared(
    sa.select(sa.func.coalesce(tasks.c.pilot_id, seats.c.pilot_id), tasks.c.group_id, tasks.c.since)
    .outerjoin(seats, (seats.c.bundle_id == tasks.c.bundle_id) & (seats.c.idx == tasks.c.idx))
    .where(IS_LENT, tasks.c.state == State.RUNNING.value)
)


def learn(tx: Tx, broker: Broker) -> None:
    memory = broker.lifetimes
    if memory.learned[0] <= tx.now < memory.learned[1]:
        return
    sites = broker.sites.all(tx)
    current = open_allocations(tx) if sites else []
    in_use = {each.site_id for each in current} | {site.id for site in sites.values() if site.in_use}
    by_site = {site_id: site_estimates(tx, sites[site_id]) for site_id in in_use}
    broker.sites.take_estimates(by_site)
    by_allocation = {each.id: by_site[each.site_id].get(Shape.from_dict(each.shape)) for each in current}
    for session in broker.pool.sessions.values() if current else ():
        session.offer.estimate = by_allocation.get(session.allocation_id)
    known = [each for by_shape in by_site.values() for each in by_shape.values()]
    memory.is_telling = any(each.survival.is_mortal or each.staging.is_slow for each in known)
    pilots = sum(each.pilots for each in known)
    memory.learned = tx.now, tx.now + _LEARNING_SECONDS + _LEARNING_SECONDS_PER_PILOT * pilots
    memory.steered = 0.0, 0.0


def steer_queue(tx: Tx, broker: Broker, queue: Queue) -> None:
    memory = broker.lifetimes
    if not memory.is_telling:
        return
    groups = frozenset(demand.group.id for demand in queue.demands if demand.runtime is not None)
    since, until = memory.steered
    if not groups <= memory.groups:
        until = since + _NEWS_SECONDS_PER_PILOT * (len(broker.pool.sessions) - _SMALL_POOL)
    if not since <= tx.now < until:
        situations = [situation(tx, site) for site in broker.sites.all(tx).values() if site.in_use]
        memory.groups, memory.steerings = groups, steer(queue, broker.pool, situations, lambda: _starts(tx), tx.now)
        memory.steered = tx.now, tx.now + _STEERING_SECONDS + _STEERING_SECONDS_PER_PILOT * len(broker.pool.sessions)
    queue.steer(memory.steerings)


def _starts(tx: Tx) -> Starts:
    starts = defaultdict(list)
    for pilot_id, group_id, since in _STARTS.rows(tx):
        starts[pilot_id, group_id].append(since)
    return starts
