"""Which allocations take the tasks that start now: the fullest, so that others can end or take wide ones."""

from collections.abc import Iterator
from dataclasses import dataclass

from towline_broker.planner.fits import Fit
from towline_broker.planner.outlook import SiteOutlook
from towline_broker.scheduling.demand import Demand
from towline_broker.scheduling.pool import Session
from towline_wire.resources import Resources


@dataclass(eq=False)
class _Allocation:
    pilot: Session
    free: list[Resources]  # on each node

    def room_for(self, fit: Fit) -> int:
        copies = [fit.part.copies_in(free) for free in self.free]
        return sum(copies) // fit.nodes if sum(map(bool, copies)) >= fit.nodes else 0

    def take(self, fit: Fit, count: int) -> None:
        parts = count * fit.nodes
        for node, free in enumerate(self.free):
            copies = min(parts, count, fit.part.copies_in(free))
            self.free[node], parts = free.less(fit.part, copies), parts - copies


class Packing:
    def __init__(self, site: SiteOutlook) -> None:
        held: dict[int | None, _Allocation] = {}
        for pilot in site.pilots:
            held.setdefault(pilot.allocation_id, _Allocation(pilot, [])).free.append(pilot.free)
        self._with_room = [each for each in held.values() if any(free.cpus > 0 for free in each.free)]
        # The share of the site that has yet to be asked for.
        self._unopened = max(0.0, 1 - len(held) / site.spec.max_allocations)

    def room_for(self, demand: Demand, fit: Fit, now: float) -> int:
        return sum(room for _, room in self._rooms(demand, fit, now)) + int(self._unopened * fit.lanes + 1e-6)

    def take(self, demand: Demand, fit: Fit, count: int, now: float) -> frozenset[int | None]:
        """Gives the ids of the allocations that have free CPUs, but are to take none of these tasks."""
        rooms = sorted(self._rooms(demand, fit, now), key=lambda each: sum(free.cpus for free in each[0].free))
        spared = {each.pilot.allocation_id for each in self._with_room}
        for allocation, room in rooms:
            if taken := min(count, room):
                allocation.take(fit, taken)
                spared.discard(allocation.pilot.allocation_id)
                count -= taken
        is_overbooked = count > self._unopened * fit.lanes + 1e-6
        self._unopened = max(0.0, self._unopened - count / fit.lanes)
        return frozenset(() if is_overbooked else spared)

    def _rooms(self, demand: Demand, fit: Fit, now: float) -> Iterator[tuple[_Allocation, int]]:
        for each in self._with_room:
            if (room := each.room_for(fit)) and each.pilot.suits(demand, now):
                yield each, room
