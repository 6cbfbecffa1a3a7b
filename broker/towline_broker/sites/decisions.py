"""A site's next step, from plain values. `planning` reads them from the store, and `towline simulate` makes them."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from towline_broker.pilots.membership import terms_of
from towline_broker.scheduling.demand import Queue
from towline_broker.scheduling.pool import Pool
from towline_broker.sites.provisioner import Line, Room, Wish, line_of, needed_allocations, supply, wishes
from towline_broker.sites.registry import KnownSite
from towline_broker.sites.situation import Situation, is_ahead

# A row of the table `allocations`, or a record with the same fields.
Allocation = Any
# Working out the rooms and the other sites takes a while, and most steps need neither.
Rooms = Callable[[], list[Room]]
Situations = Callable[[KnownSite], Situation]


def next_wishes(
    here: Situation, sites: Iterable[KnownSite], situation_of: Situations, queue: Queue, pool: Pool, rooms: Rooms
) -> list[Wish]:
    """What could be asked of the site, best first. At its cap only a site with `run_as` has any."""
    spec = here.site.spec
    if not here.is_open or (here.is_at_cap and not spec.run_as) or not any(each.ready for each in queue.demands):
        return []
    lanes: Counter[int] = Counter()
    for session in pool.sessions.values():
        lanes.update({group.id: count for group, count in session.lanes.items()})
    rivals = [site for site in sites if spec.is_paid and site.in_use and site is not here.site]
    return wishes(here, [situation_of(site) for site in rivals], queue, rooms(), lanes)


def surplus(
    site: KnownSite, its_own: Sequence[Allocation], queue: Queue, pool: Pool, rooms: Rooms, now: float
) -> list[Allocation]:
    """Those of the site's open allocations that are to be given up."""
    current = [each for each in its_own if not each.unwanted and not each.is_test]
    queued = [each for each in current if each.state == "pending" and not each.pilots]
    wanted = needed(site, queued, queue, rooms, now) if site.mode == "active" else set()
    unneeded = {each.id for each in queued} - wanted
    busy = {session.allocation_id for session in pool.sessions.values() if session.groups}
    is_over = not site.in_use or now >= (site.drain_by or math.inf)
    return [
        each
        for each in current
        if is_over or each.id in unneeded or ((site.mode == "draining" or each.retiring) and each.id not in busy)
    ]


def needed(site: KnownSite, among: Sequence[Allocation], queue: Queue, rooms: Rooms, now: float) -> set[int | None]:
    """The ids of those that waiting tasks would use."""
    found = rooms() if among else []

    @cache
    def needed_in(line: Line) -> set[int | None]:
        return needed_allocations(queue, supply(found, line, site.spec), now)

    return {each.id for each in among if each.id in needed_in(line_of(site.id, site.shape_of(each.shape)))}


def all_rooms(
    pool: Pool, lease: float, sites: Mapping[int, KnownSite], open_allocations: Iterable[Allocation], now: float
) -> list[Room]:
    """Pilots first, then what is on its way, oldest first."""
    rooms = [
        Room(
            session.free,
            offer=session.offer,
            allocation_id=session.allocation_id,
            first_time_left=session.first_time_left,
            deadline=session.deadline,
            bound_to=session.bound_to,
            cached=session.cached,
        )
        for session in pool.sessions.values()
        if session.working and pool.clock - session.heard_at <= lease
    ]
    for allocation in open_allocations:
        if not (allocation.unwanted or allocation.retiring or allocation.is_test or allocation.state == "ending"):
            rooms += _rooms_to_come(sites[allocation.site_id], allocation, now)
    return rooms


def _rooms_to_come(site: KnownSite, allocation: Allocation, now: float) -> list[Room]:
    if allocation.pilots >= allocation.shape["nodes"]:
        return []
    shape = site.shape_of(allocation.shape)
    if (offer := site.offers.get(shape)) is None:
        return []
    if allocation.user:
        offer = replace(offer, terms=terms_of(site, allocation), verdicts={})
    since = max(allocation.created, shape.reservation_start or 0.0)
    waited = math.inf if is_ahead(shape, now) else 0.0 if allocation.state == "running" else now - since
    room = Room(offer.resources, line_of(site.id, shape), waited, offer=offer, allocation_id=allocation.id)
    return [room] * (shape.nodes - allocation.pilots)
