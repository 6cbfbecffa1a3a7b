"""Decide what to ask of a site, and which allocations are no longer needed."""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace

from towline_broker.lifetimes.estimates import SHORT_WAIT
from towline_broker.lifetimes.odds import useful_share
from towline_broker.scheduling.demand import Demand, Queue
from towline_broker.scheduling.matching import Place, layout, room_needed
from towline_broker.scheduling.offers import Offer
from towline_broker.sites.situation import Situation, is_ahead
from towline_core.site import Shape, SiteSpec
from towline_wire.resources import Resources

# Work that the pilots we have would finish this soon is not worth another allocation.
_SOON_SECONDS = 10.0
_FREE_SPREAD_SECONDS, _PAID_SPREAD_SECONDS = 30.0, 300.0

# Allocations that wait behind one another: a site's id, a queue and a reservation.
Line = tuple[int, str | None, str | None]


@dataclass(eq=False)
class Room(Place):
    """What one pilot has free, or will have once it has joined."""

    free: Resources
    line: Line | None = None  # while it is queued
    waited: float = 0.0  # infinite if it cannot start for now


@dataclass(frozen=True)
class Wish:
    demand: Demand
    shape: Shape


def line_of(site_id: int, shape: Shape) -> Line:
    return site_id, shape.queue, shape.reservation


def spread_after(spec: SiteSpec) -> float:
    return spec.spread_after or (_PAID_SPREAD_SECONDS if spec.is_paid else _FREE_SPREAD_SECONDS)


def supply(rooms: list[Room], line: Line, spec: SiteSpec) -> list[Room]:
    """As one line sees it: what is slow to start elsewhere is not counted on."""
    return [room for room in rooms if room.line in (None, line) or room.waited < spread_after(spec)]


def needed_allocations(queue: Queue, rooms: list[Room], now: float) -> set[int | None]:
    """The allocations that waiting tasks would use, when they fill the rooms in order."""
    return _pack(queue, rooms, queue.available, now)[1]


def wishes(
    here: Situation, others: list[Situation], queue: Queue, rooms: list[Room], lanes: dict[int, int]
) -> list[Wish]:
    """The best shape for each group that no room would take, in order. `lanes` is how many of each run at a time."""

    def wanted(demand: Demand) -> int:
        if not demand.samples:
            return queue.available(demand)
        enough = math.ceil((demand.ready + demand.lent) * max(demand.typical, 1e-6) / _SOON_SECONDS)
        return max(0, min(queue.available(demand), enough - lanes.get(demand.group.id, 0)))

    def left_for(line: Line) -> dict[Demand, int]:
        choosy = _with_steady_shape(here, line, queue)
        return _pack(queue, supply(rooms, line, site.spec), wanted, here.now, site.spec.name, choosy)[0]

    site = here.site
    unmet = {line: left_for(line) for line in {line_of(site.id, shape) for shape in site.offers}}
    found = []
    for demand in _in_order(queue):
        counts = {line: left[demand] for line, left in unmet.items() if demand in left}
        if not counts or not here.may_ask_for(demand.group.owner) or any(cheaper_sites(here, others, demand)):
            continue
        if shapes := [shape for shape in here.sensible(demand) if line_of(site.id, shape) in counts]:
            best = min(shapes, key=lambda shape: _waste(here, shape, demand, counts[line_of(site.id, shape)]))
            found.append(Wish(demand, best))
    return found


def cheaper_sites(here: Situation, others: list[Situation], demand: Demand) -> Iterator[Situation]:
    """Those that would run these tasks for less, and have not had their chance yet."""
    if not here.site.spec.is_paid:
        return
    for other in others:
        setback, untried = other.setback(demand.group.owner), other.untried(demand.group.owner)
        is_sound = other.is_open and not setback.failures and other.now >= setback.retry_at
        is_sound &= demand.may_start_at(other.site.spec.name)
        patience = spread_after(here.site.spec)
        has_hope = here.now - untried[0].created < patience if untried else not other.is_at_cap
        has_hope |= not untried and _will_soon_be_done(demand, patience, here.now)
        if (
            is_sound
            and has_hope
            and not (setback.full and not untried)
            and _price(other, demand) < _price(here, demand)
        ):
            yield other


def _will_soon_be_done(demand: Demand, patience: float, now: float) -> bool:
    """By the pilots at hand. Until one of its tasks has ended that cannot be told, so a short while is allowed."""
    if demand.runtime is None:
        return now - demand.group.submitted < min(patience, _FREE_SPREAD_SECONDS)
    lanes = math.ceil(demand.lent / demand.depth)
    return demand.ready * (demand.typical or demand.runtime) < patience * lanes


def _price(site: Situation, demand: Demand) -> tuple[bool, float]:
    """Whether it cannot be had at all just now, and the least that a CPU costs."""
    unstated = math.inf if site.site.spec.kind == "ec2" else 0.0
    shapes = [shape for shape in site.obtainable(demand) if not is_ahead(shape, site.now)]
    shapes = [shape for shape in shapes if site.is_worth_a_try(shape, demand)]
    prices = (unstated if shape.price is None else shape.price / shape.cpus for shape in shapes)
    return not shapes, min(prices, default=math.inf)


def _with_steady_shape(here: Situation, line: Line, queue: Queue) -> set[Demand]:
    """Those for which the line is asked, free of charge, even if rooms that are likely to die would take them."""
    if here.site.spec.is_paid or not queue.has_choice:
        return set()
    places = {shape: Place(offer=offer) for shape, offer in here.site.offers.items()}
    return {
        demand
        for demand in queue.demands
        for shape in (here.sensible(demand) if demand.steering and demand.steering.has_choice else ())
        if line_of(here.site.id, shape) == line and places[shape].is_steady(demand, here.now)
    }


def _waste(here: Situation, shape: Shape, demand: Demand, count: int) -> tuple[float, ...]:
    """Orders shapes: one to be had now that will last, the right time, the price, and the smallest that takes all."""
    offer = here.site.offers[shape]
    resources, walltime = offer.resources, here.walltime(shape)
    nodes = len(layout(demand.group, offer, here.now)) or 1
    lanes = room_needed(demand.group, offer, here.now).copies_in(resources) * shape.nodes // nodes
    if demand.runtime is None or demand.group.needs.outlasted:
        time = (0, -walltime)
    else:
        whole = max(2 * demand.runtime, demand.runtime * demand.ready / lanes)
        time = (0, walltime) if walltime >= whole else (1, -walltime)
    setback = here.setback(demand.group.owner)
    has_failed = bool(setback.failures) and setback.shape == shape.to_dict()
    price = (shape.price or 0.0) * shape.nodes / min(lanes, count) / _share_kept(offer, demand)
    is_shaky = not shape.price and not Place(offer=offer).is_steady(demand, here.now)
    busy_for = min(walltime, (demand.runtime or math.inf) * math.ceil(count / lanes))
    size = nodes, -min(lanes, count) / _slowing(offer, busy_for), shape.cpus * shape.nodes, resources.memory
    return has_failed, is_ahead(shape, here.now), bool(shape.price), is_shaky, *time, price, *size


def _share_kept(offer: Offer, demand: Demand) -> float:
    """Of what is paid for. A cheap node that is soon taken back may be the dearer one."""
    known, steering = offer.estimate, demand.steering
    if not (known and steering and known.survival.is_mortal):
        return 1.0
    staging = known.staging.seconds(demand.group.needs.bulky)
    return max(1e-6, useful_share(known.survival, 0.0, staging, steering.exposure, offer.walltime))


def _slowing(offer: Offer, busy_for: float) -> float:
    """How many times as long the work takes with the usual wait. A power of two, so that noise decides nothing."""
    wait = offer.estimate and offer.estimate.wait
    if not wait or wait.seconds < SHORT_WAIT:
        return 1.0
    return math.pow(2, round(math.log2(1 + wait.seconds / max(busy_for, 1.0))))


def _in_order(queue: Queue) -> list[Demand]:
    return sorted(queue.demands, key=lambda demand: -demand.group.needs.priority)


def _pack(
    queue: Queue,
    rooms: list[Room],
    wanted: Callable[[Demand], int],
    now: float,
    site: str | None = None,
    choosy: Container[Demand] = (),
) -> tuple[dict[Demand, int], set[int | None]]:
    """Gives the tasks that are left over for `site`, and the allocations that took some.

    Tasks fill steady rooms first, and those that are `choosy` fill no others.
    """
    open_rooms = [replace(room) for room in rooms if room.free.cpus > 0]
    left_over, used = {}, set()
    for demand in _in_order(queue):
        group, count = demand.group, wanted(demand)
        placed: Counter[str] = Counter()
        its_rooms = open_rooms
        if demand.steering and demand.steering.has_choice:
            its_rooms = [room for room in open_rooms if room.is_steady(demand, now)]
            its_rooms += [] if demand in choosy else [room for room in open_rooms if not room.is_steady(demand, now)]
        for room in its_rooms:
            taken = min(count, group.resources.copies_in(room.free)) if count and room.free.cpus else 0
            taken = taken and demand.within_plan(taken, room.offer.site, placed)
            if taken and room.suits(demand, now) and not layout(group, room.offer, now)[1:]:
                count -= taken
                placed[room.offer.site] += taken
                room.free = room.free.less(group.resources, taken)
                used.add(room.allocation_id)
                if room.is_bound_by(group):
                    room.bound_to = group.owner_id
        if count and group.needs.mpi_ranks:
            count = _seat(demand, count, its_rooms, used, placed, now)
        if count := demand.within_plan(count, site, placed) if site else count:
            left_over[demand] = count
    return left_over, used


def _seat(
    demand: Demand, count: int, rooms: list[Room], used: set[int | None], placed: Counter[str], now: float
) -> int:
    """Place tasks that span the nodes of an allocation, and give how many are left."""
    by_allocation: dict[int | None, list[Room]] = {}
    for room in rooms:
        if len(layout(demand.group, room.offer, now)) > 1 and room.suits(demand, now):
            by_allocation.setdefault(room.allocation_id, []).append(room)
    for allocation_id, peers in by_allocation.items():
        part, nodes = room_needed(demand.group, peers[0].offer, now), len(layout(demand.group, peers[0].offer, now))
        site = peers[0].offer.site
        while demand.within_plan(count, site, placed):
            if len(roomy := [room for room in peers if part.fit_in(room.free)]) < nodes:
                break
            for room in sorted(roomy, key=lambda room: -room.free.cpus)[:nodes]:
                room.free = room.free.less(part)
            used.add(allocation_id)
            placed[site] += 1
            count -= 1
    return count
