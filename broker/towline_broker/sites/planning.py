"""What to do next at a site: which allocation to ask for, and which to give up."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.pilots.membership import refresh_offers, terms_of
from towline_broker.scheduling.demand import Queue, load_queue
from towline_broker.sites.allocations import dismiss, is_deserted, order_for, record_wish
from towline_broker.sites.provisioner import Line, Room, Wish, line_of, needed_allocations, supply, wishes
from towline_broker.sites.registry import KnownSite
from towline_broker.sites.situation import Situation, is_ahead, open_allocations, situation
from towline_broker.store.tables import allocations
from towline_broker.store.writer import Tx
from towline_core.site import Shape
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
    site = broker.sites.all(tx)[site_id]
    queue = load_queue(tx, broker.catalog)
    _give_up_surplus(tx, broker, site, queue)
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
    queue = load_queue(tx, broker.catalog)
    busy = {s.allocation_id for s in broker.pool.sessions.values() if any(group.bundle != bundle for group in s.groups)}
    for site in (site for site in broker.sites.all(tx).values() if site.id in site_ids):
        current = [each for each in open_allocations(tx, site.id) if not each.is_test]
        keep = busy | _needed(tx, broker, site, queue, current) if site.in_use else set()
        for allocation in (each for each in current if each.id not in keep):
            dismiss(tx, broker, allocation)
    broker.signal(tx, broker.sites_changed)


def _give_up_surplus(tx: Tx, broker: Broker, site: KnownSite, queue: Queue) -> None:
    current = [each for each in open_allocations(tx, site.id) if not each.unwanted and not each.is_test]
    queued = [each for each in current if each.state == "pending" and not each.pilots]
    needed = _needed(tx, broker, site, queue, queued) if site.mode == "active" else set()
    busy = {session.allocation_id for session in broker.pool.sessions.values() if session.groups}
    is_over = not site.in_use or tx.now >= (site.drain_by or math.inf)
    for allocation in current:
        is_emptied = (site.mode == "draining" or allocation.retiring) and allocation.id not in busy
        if is_over or is_emptied or (allocation in queued and allocation.id not in needed):
            dismiss(tx, broker, allocation)


def _needed(tx: Tx, broker: Broker, site: KnownSite, queue: Queue, among: list[sa.Row[Any]]) -> set[int | None]:
    rooms = _rooms(tx, broker) if among else []

    @cache
    def needed_in(line: Line) -> set[int | None]:
        return needed_allocations(queue, supply(rooms, line, site.spec), tx.now)

    return {each.id for each in among if each.id in needed_in(line_of(site.id, Shape.from_dict(each.shape)))}


def _wish(tx: Tx, broker: Broker, here: Situation, queue: Queue) -> sa.Row[Any] | None:
    spec = here.site.spec
    if broker.room.shortage:
        return None  # its pilots would get no tasks
    if not here.is_open or (here.is_at_cap and not spec.run_as) or not any(each.ready for each in queue.demands):
        return None
    lanes: Counter[int] = Counter()
    for session in broker.pool.sessions.values():
        lanes.update({group.id: count for group, count in session.lanes.items()})
    rivals = [site for site in broker.sites.all(tx).values() if spec.is_paid and site.in_use and site is not here.site]
    found = wishes(here, [situation(tx, site) for site in rivals], queue, _rooms(tx, broker), lanes)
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
    """Pilots first, then what is on its way, oldest first."""
    pool = broker.pool
    rooms = [
        Room(
            session.free,
            offer=session.offer,
            allocation_id=session.allocation_id,
            first_time_left=session.first_time_left,
            deadline=session.deadline,
            bound_to=session.bound_to,
        )
        for session in pool.sessions.values()
        if session.working and pool.clock - session.heard_at <= broker.lease
    ]
    known = broker.sites.all(tx)
    for allocation in open_allocations(tx):
        if not (allocation.unwanted or allocation.retiring or allocation.is_test or allocation.state == "ending"):
            rooms += _rooms_to_come(known[allocation.site_id], allocation, tx.now)
    return rooms


def _rooms_to_come(site: KnownSite, allocation: sa.Row[Any], now: float) -> list[Room]:
    shape = Shape.from_dict(allocation.shape)
    offer = site.offers.get(shape)
    if offer is None or allocation.pilots >= shape.nodes:
        return []
    if allocation.user:
        offer = replace(offer, terms=terms_of(site, allocation), verdicts={})
    since = max(allocation.created, shape.reservation_start or 0.0)
    waited = math.inf if is_ahead(shape, now) else 0.0 if allocation.state == "running" else now - since
    room = Room(offer.resources, line_of(site.id, shape), waited, offer=offer, allocation_id=allocation.id)
    return [room] * (shape.nodes - allocation.pilots)


def _is_due_for_cancel(tx: Tx, broker: Broker, allocation: sa.Row[Any]) -> bool:
    """Pilots are told to leave first: they stop their tasks more cleanly than a batch system does."""
    if not (allocation.unwanted and allocation.job_id) or allocation.state == "ending":
        return False
    return not allocation.pilots or is_deserted(broker, allocation) or tx.now - allocation.unwanted > _LEAVING_SECONDS
