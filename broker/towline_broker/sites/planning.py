"""Take a site's next step in the store: record the allocation to ask for, and those to give up."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.lifetimes.learning import learn
from towline_broker.pilots.membership import refresh_offers
from towline_broker.scheduling.current import current_queue
from towline_broker.scheduling.demand import Queue
from towline_broker.sites.allocations import dismiss, is_deserted, order_for, record_wish
from towline_broker.sites.decisions import all_rooms, needed, next_wishes, surplus
from towline_broker.sites.provisioner import Room, Wish
from towline_broker.sites.registry import KnownSite
from towline_broker.sites.situation import Situation, open_allocations, situation
from towline_broker.store.tables import allocations
from towline_broker.store.writer import Tx
from towline_sites.outpost import Order

_LEAVING_SECONDS = 8.0


@dataclass(frozen=True)
class Steps:
    site: KnownSite
    order: Order | None
    to_cancel: dict[str, str | None]  # job ids, each with its user
    users: list[str]  # whose accounts have allocations
    has_allocations: bool
    has_outage: bool
    needs_poll: bool
    closing: bool  # some allocation is about to leave the queue


def next_steps(tx: Tx, broker: Broker, site_id: int) -> Steps:
    learn(tx, broker)  # a worker that drives sites does no chores
    site = broker.sites.all(tx)[site_id]
    queue = current_queue(tx, broker)
    its_own, rooms = open_allocations(tx, site_id), partial(_rooms, tx, broker)
    for allocation in surplus(site, its_own, queue, broker.pool, rooms, tx.now):
        dismiss(tx, broker, allocation)
    here = situation(tx, site)
    wished = next((each for each in here.current if each.state == "wished"), None) or _wish(tx, broker, here, queue)
    order = order_for(tx, site, wished) if wished else None
    current = open_allocations(tx, site_id)
    is_missed = bool(here.health.outage) and site.in_use and any(d.ready and here.fitting(d) for d in queue.demands)
    return Steps(
        site,
        order,
        to_cancel={each.job_id: each.user for each in current if _is_due_for_cancel(tx, broker, each)},
        users=sorted({each.user for each in current if each.user}),
        has_allocations=bool(current),
        has_outage=bool(here.health.outage),
        needs_poll=bool(current) or is_missed,
        closing=any(each.unwanted or is_deserted(broker, each) for each in current),
    )


def dismiss_after_run(tx: Tx, broker: Broker, site_ids: set[int], bundle: int) -> None:
    """Give up the allocations that have nothing else to do, without waiting for their idle timeout."""
    queue = current_queue(tx, broker)
    busy = {s.allocation_id for s in broker.pool.sessions.values() if any(group.bundle != bundle for group in s.groups)}
    for site in (site for site in broker.sites.all(tx).values() if site.id in site_ids):
        current = [each for each in open_allocations(tx, site.id) if not each.is_test]
        keep = busy | needed(site, current, queue, partial(_rooms, tx, broker), tx.now) if site.in_use else set()
        for allocation in (each for each in current if each.id not in keep):
            dismiss(tx, broker, allocation)
    broker.signal(tx, broker.sites_changed)


def _wish(tx: Tx, broker: Broker, here: Situation, queue: Queue) -> sa.Row[Any] | None:
    spec = here.site.spec
    if broker.room.shortage:
        return None  # its pilots would get no tasks
    sites = broker.sites.all(tx).values()
    found = next_wishes(here, sites, partial(situation, tx), queue, broker.pool, partial(_rooms, tx, broker))
    if not found:
        return None
    wish = _fairest(tx, here, found) if spec.run_as else found[0]
    user = wish.demand.group.owner if spec.run_as else None
    if here.is_at_cap:
        _make_room_for(tx, broker, here, user)
        return None
    return record_wish(tx, here.site, wish.shape, here.walltime(wish.shape), user)


def _fairest(tx: Tx, here: Situation, found: list[Wish]) -> Wish:
    """For the user with the fewest allocations, and among those the one whose last is longest ago."""
    held = Counter(each.user for each in here.current)
    query = sa.select(allocations.c.user, sa.func.max(allocations.c.id)).where(allocations.c.site_id == here.site.id)
    latest = {row[0]: row[1] for row in tx.db.execute(query.group_by(allocations.c.user))}
    return min(found, key=lambda wish: (held[wish.demand.group.owner], latest.get(wish.demand.group.owner, 0)))


def _make_room_for(tx: Tx, broker: Broker, here: Situation, user: str | None) -> None:
    """A pilot under one user's account serves no other, so whoever has the most gives one up as its tasks end."""
    held = Counter(each.user for each in here.current)
    [(richest, most)] = held.most_common(1)
    if most > held[user] + 1 and not any(each.unwanted or each.retiring for each in here.current):
        newest = max(each.id for each in here.current if each.user == richest)
        tx.update(allocations, newest, retiring=True)
        refresh_offers(tx, broker)


def _rooms(tx: Tx, broker: Broker) -> list[Room]:
    return all_rooms(broker.pool, broker.lease, broker.sites.all(tx), open_allocations(tx), tx.now)


def _is_due_for_cancel(tx: Tx, broker: Broker, allocation: sa.Row[Any]) -> bool:
    """Pilots are told to leave first: they stop their tasks more cleanly than a batch system does."""
    if not (allocation.unwanted and allocation.job_id) or allocation.state == "ending":
        return False
    return not allocation.pilots or is_deserted(broker, allocation) or tx.now - allocation.unwanted > _LEAVING_SECONDS
