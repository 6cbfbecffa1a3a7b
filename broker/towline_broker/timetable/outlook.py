"""Gather from the store and the pool what the planner is told."""

from collections import defaultdict

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.planner.outlook import REMEMBERED_SECONDS, Outlook, Running, SiteOutlook
from towline_broker.scheduling.demand import Demand
from towline_broker.sites.situation import Situation, is_ahead, situation
from towline_broker.store.prepared import Prepared
from towline_broker.store.tables import IS_LENT, bundles, seats, task_groups, tasks
from towline_broker.store.workflow_tables import dependencies
from towline_broker.store.writer import Tx
from towline_broker.timetable.proven import proven_allocations
from towline_core.lifecycle import State
from towline_core.site import Shape

_MOST_GROUPS = 2000
_ALIKE_SECONDS = 60.0  # tasks that began within this are told of together
# A site's id and name, a group's id, and the minute.
_Alike = tuple[int | None, str, int, float]

_g = task_groups.c
_LEARNED = _g["samples", "typical_runtime", "longest_runtime"]
_STARTED = sa.func.min(sa.case((tasks.c.state == State.RUNNING.value, tasks.c.since)))
_ON_ONE_NODE = Prepared(
    sa.select(tasks.c.pilot_id, tasks.c.group_id, sa.func.count(), _STARTED)
    .where(IS_LENT)
    .group_by(tasks.c.pilot_id, tasks.c.group_id)
)
_ON_SEVERAL = Prepared(
    sa.select(seats.c.pilot_id, seats.c.group_id, sa.func.count(), _STARTED)
    .join_from(seats, tasks, (tasks.c.bundle_id == seats.c.bundle_id) & (tasks.c.idx == seats.c.idx))
    .where(seats.c.position == 0)
    .group_by(seats.c.pilot_id, seats.c.group_id)
)
_DEPENDANTS = (
    sa.select(dependencies.c.parent_id, _g.id, _g.waiting, *_LEARNED)
    .join_from(dependencies, task_groups, _g.bundle_id == dependencies.c.bundle_id)
    .where(~dependencies.c.met, _g.waiting > 0)
    .order_by(_g.id)
    .limit(_MOST_GROUPS)
)
_LATEST = (
    sa.select(bundles.c.touched, _g.id, _g.waiting + _g.queued + _g.running + _g.done + _g.failed, *_LEARNED)
    .join_from(task_groups, bundles, bundles.c.id == _g.bundle_id)
    .where(bundles.c.published)
    .order_by(_g.id.desc())
    .limit(_MOST_GROUPS)
)


def gather(tx: Tx, broker: Broker, manned: set[int | None]) -> Outlook:
    """`manned` has the ids of the sites with pilots."""
    running = _running(tx, broker)
    sites = [
        SiteOutlook(
            here.site.spec,
            {shape: offer for shape, offer in here.site.offers.items() if _is_at_hand(here, shape, manned)},
            broker.forecasts.of(tx, here.site.id),
            running[here.site.id],
            [each for each in broker.pool.sessions.values() if each.working and each.site_id == here.site.id],
            _queue_wait(here),
            proven_allocations(tx, here.site),
        )
        for here in _open_sites(tx, broker)
    ]
    dependants = defaultdict(list)
    for parent, group_id, waiting, *learned in tx.db.execute(_DEPENDANTS).all():
        dependants[parent].append(Demand(broker.catalog.group(tx, group_id), waiting, 0, *learned))
    return Outlook(sites, dict(dependants), *_recent(tx, broker))


def _open_sites(tx: Tx, broker: Broker) -> list[Situation]:
    """Nothing should wait for, or move to, a site that brings no pilots."""
    situations = (situation(tx, site) for site in broker.sites.all(tx).values() if site.in_use)
    return [here for here in situations if here.is_open and not here.setback(None).failures]


def _queue_wait(here: Situation) -> float:
    """The usual one, unless an allocation has waited longer by now."""
    estimates = [offer.estimate for offer in here.site.offers.values() if offer.estimate]
    queued = [each for each in here.untried(None) if not is_ahead(Shape.from_dict(each.shape), here.now)]
    usual = [estimate.wait.seconds for estimate in estimates if estimate.wait]
    return max([0.0, *usual, *(here.now - each.created for each in queued)])


def _is_at_hand(here: Situation, shape: Shape, manned: set[int | None]) -> bool:
    return here.site.id in manned or (here.affords(shape) and here.walltime(shape) > 0)


def _running(tx: Tx, broker: Broker) -> defaultdict[int | None, list[Running]]:
    """By site id."""
    counts: defaultdict[_Alike, int] = defaultdict(int)
    starts: dict[_Alike, float] = {}
    allocation_ids: defaultdict[_Alike, set[int | None]] = defaultdict(set)
    for pilot_id, group_id, count, since in (*_ON_ONE_NODE.rows(tx), *_ON_SEVERAL.rows(tx)):
        if session := broker.pool.sessions.get(pilot_id):
            started = since or tx.now
            key = session.site_id, session.offer.site, group_id, started // _ALIKE_SECONDS
            # A lane of short tasks holds several, and runs one.
            counts[key] += min(count, session.lanes.get(broker.catalog.group(tx, group_id), count))
            starts[key] = max(started, starts.get(key, 0.0))
            allocation_ids[key].add(session.allocation_id)
    running = defaultdict(list)
    for key, count in counts.items():
        site_id, name, group_id, _ = key
        group, speed = broker.catalog.group(tx, group_id), broker.timetable.speeds.get((group_id, name), 1.0)
        running[site_id].append(Running(group, count, starts[key], speed, allocation_ids[key]))
    return running


def _recent(tx: Tx, broker: Broker) -> tuple[list[Demand], float]:
    rows = [row for row in tx.db.execute(_LATEST).all() if row.touched > tx.now - REMEMBERED_SECONDS]
    span = tx.now - min(row.touched for row in rows) if len(rows) == _MOST_GROUPS else REMEMBERED_SECONDS
    demands = [Demand(broker.catalog.group(tx, id_), count, 0, *learned) for _, id_, count, *learned in rows if count]
    return demands, max(span, _ALIKE_SECONDS)
