"""Which allocations take the tasks that start now: those that stay anyway, and of them the fullest."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from towline_broker.planner.fits import Fit, lanes_in
from towline_broker.planner.outlook import SiteOutlook
from towline_broker.scheduling.pool import Session
from towline_wire.resources import Resources


class Hold(NamedTuple):
    """The allocations that some tasks would run in."""

    lanes: int  # that those have for such tasks, busy or not
    ends: float  # when they would run empty without those tasks, on average


@dataclass(eq=False)
class _Allocation:
    pilot: Session | None  # None: it has yet to be asked for
    whole: Resources  # of one node
    free: list[Resources]  # on each node
    ends: float
    idle_watts: float = 0.0

    def lanes_for(self, fit: Fit) -> int:
        return lanes_in(self.whole, len(self.free), fit.part, fit.nodes)

    def room_for(self, fit: Fit) -> int:
        copies = [fit.part.copies_in(free) for free in self.free]
        return sum(copies) // fit.nodes if sum(map(bool, copies)) >= fit.nodes else 0

    def take(self, fit: Fit, count: int) -> None:
        parts = count * fit.nodes
        for node, free in enumerate(self.free):
            copies = min(parts, count, fit.part.copies_in(free))
            self.free[node], parts = free.less(fit.part, copies), parts - copies


class Packing:
    def __init__(self, site: SiteOutlook, now: float) -> None:
        self.now = now
        self._held: dict[int | None, _Allocation] = {}
        for pilot in site.pilots:
            empty = _Allocation(pilot, pilot.offer.resources, [], now)
            self._held.setdefault(pilot.allocation_id, empty).free.append(pilot.free)
        self.with_room = [each for each in self._held.values() if any(free.cpus > 0 for free in each.free)]
        self.unopened = max(0, site.spec.max_allocations - len(self._held))

    def keep(self, allocation_ids: Iterable[int | None], fit: Fit, until: float) -> None:
        """Room that no such task could use is left out, since it idles whenever they run."""
        for each in filter(None, map(self._held.get, allocation_ids)):
            each.ends = max(each.ends, until)
            each.idle_watts = max(each.idle_watts, each.lanes_for(fit) * fit.idle_watts)

    def idle_watts_by_end(self) -> dict[float, float]:
        watts: defaultdict[float, float] = defaultdict(float)
        for each in self._held.values():
            watts[each.ends] += each.idle_watts
        return watts


class Places:
    """The room at one site for one group's tasks, in the order in which they take it."""

    def __init__(self, packing: Packing, suits: Callable[[Session], bool], fit: Fit, ends: float) -> None:
        self._packing, self._fit = packing, fit
        rooms = {each: each.room_for(fit) for each in packing.with_room}
        suited = [each for each, room in rooms.items() if room and (each.pilot is None or suits(each.pilot))]
        suited.sort(key=lambda each: (-min(each.ends, ends), sum(free.cpus for free in each.free)))
        self._rooms = {each: rooms[each] for each in suited}
        self._used: set[_Allocation] = set()
        self.room = sum(self._rooms.values()) + packing.unopened * fit.allocation_lanes

    @property
    def spared(self) -> frozenset[int | None]:
        """The ids of the allocations that have free CPUs, but are to take none of these tasks."""
        unused = (each.pilot for each in self._packing.with_room if each not in self._used)
        return frozenset(pilot.allocation_id for pilot in unused if pilot)

    def filled_up(self, count: int) -> int:
        """As many tasks or more, so that they fill the allocations that they go to."""
        total = 0
        for room in self._rooms.values():
            if (total := total + room) >= count:
                return total
        return total + self._to_open(count - total) * self._fit.allocation_lanes

    def hold(self, count: int) -> Hold:
        shares = list(self._shares(count))
        new_lanes = self._to_open(count - sum(taken for _, taken in shares)) * self._fit.allocation_lanes
        parts = [*((each.lanes_for(self._fit), each.ends) for each, _ in shares), (new_lanes, self._packing.now)]
        lanes = sum(lanes for lanes, _ in parts)
        return Hold(lanes, sum(part * ends for part, ends in parts) / lanes)

    def take(self, count: int, until: float) -> None:
        for each, taken in list(self._shares(count)):
            each.take(self._fit, taken)
            each.ends, count = max(each.ends, until), count - taken
            self._used.add(each)
            self._rooms[each] -= taken
            if not self._rooms[each]:
                del self._rooms[each]
        self._packing.unopened -= self._to_open(count)
        if rest := count % self._fit.allocation_lanes:
            whole = self._fit.offer.resources
            last = _Allocation(None, whole, [whole] * self._fit.offer.nodes, until)
            last.take(self._fit, rest)
            self._packing.with_room.append(last)
            self._rooms[last] = self._fit.allocation_lanes - rest

    def _shares(self, count: int) -> Iterator[tuple[_Allocation, int]]:
        for each, room in self._rooms.items():
            if count <= 0:
                return
            yield each, min(count, room)
            count -= room

    def _to_open(self, count: int) -> int:
        return math.ceil(count / self._fit.allocation_lanes)
