"""Decide what to ask of a site, and which allocations are no longer needed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from towline_broker.scheduling.demand import Demand, Queue
from towline_broker.scheduling.matching import Place, obstacle
from towline_broker.scheduling.offers import Offer
from towline_broker.sites.registry import KnownSite
from towline_core.site import Shape
from towline_wire.resources import Resources

# Work that the pilots we have would finish this soon is not worth another allocation.
_SOON_SECONDS = 10.0


@dataclass(eq=False)
class Room(Place):
    """What one pilot has free, or will have once it has joined."""

    free: Resources


def needed_allocations(queue: Queue, rooms: list[Room], now: float) -> set[int | None]:
    """The allocations that waiting tasks would use, when they fill the rooms in order."""
    return _pack(queue, rooms, queue.available, now)[1]


def next_shape(site: KnownSite, queue: Queue, rooms: list[Room], lanes: dict[int, int], now: float) -> Shape | None:
    """The shape for the oldest tasks that no room would take. `lanes` is how many of each group run at a time."""

    def wanted(demand: Demand) -> int:
        if not demand.samples:
            return queue.available(demand)
        enough = math.ceil((demand.ready + demand.lent) * max(demand.typical, 1e-6) / _SOON_SECONDS)
        return max(0, min(queue.available(demand), enough - lanes.get(demand.group.id, 0)))

    for demand, count in _pack(queue, rooms, wanted, now)[0]:
        if fitting := {shape: offer for shape, offer in site.offers.items() if not obstacle(demand, offer, now)}:
            return min(fitting, key=lambda shape: _waste(shape, fitting[shape], demand, count))
    return None


def _waste(shape: Shape, offer: Offer, demand: Demand, count: int) -> tuple[float, ...]:
    """Orders shapes: no idle GPUs, then the right time, then the smallest that takes all the tasks."""
    lanes = demand.group.resources.copies_in(offer.resources) * shape.nodes
    if demand.runtime is None or demand.group.needs.outlasted:
        time = (0, -shape.walltime)
    else:
        whole = max(2 * demand.runtime, demand.runtime * demand.ready / lanes)
        time = (0, shape.walltime) if shape.walltime >= whole else (1, -shape.walltime)
    idle_gpus = bool(shape.gpus) and not demand.group.resources.gpus
    return idle_gpus, *time, -min(lanes, count), shape.cpus * shape.nodes, offer.resources.memory


def _pack(
    queue: Queue, rooms: list[Room], wanted: Callable[[Demand], int], now: float
) -> tuple[list[tuple[Demand, int]], set[int | None]]:
    """Gives the tasks that are left over, and the allocations that took some."""
    open_rooms = [replace(room) for room in rooms if room.free.cpus > 0]
    left_over, used = [], set()
    for demand in sorted(queue.demands, key=lambda demand: -demand.group.needs.priority):
        group, count = demand.group, wanted(demand)
        for room in open_rooms:
            taken = min(count, group.resources.copies_in(room.free)) if count and room.free.cpus else 0
            if taken and room.suits(demand, now):
                count -= taken
                room.free = room.free.less(group.resources, taken)
                used.add(room.allocation_id)
                if room.is_bound_by(group):
                    room.bound_to = group.owner_id
        if count:
            left_over.append((demand, count))
    return left_over, used
