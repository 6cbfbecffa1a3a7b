"""How much of a site one task of a group takes, and what it draws there at each clock that is worth having."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from towline_broker.planner.outlook import SiteOutlook
from towline_broker.scheduling.matching import layout, mismatch, room_needed
from towline_broker.scheduling.offers import Offer
from towline_broker.tasks.catalog import Group
from towline_core.gpu_model import GpuModel
from towline_core.site import Shape
from towline_wire.resources import Resources

# Where no shape states its watts. They then cancel out, except against a site's own supply.
_CPU_WATTS, _GPU_WATTS = 10.0, 300.0
# A lower clock must save this share of a task's energy over the next one up.
_WORTH_SLOWING = 0.004


class Gear(NamedTuple):
    speed: float
    watts: float


class Fit(NamedTuple):
    lanes: int  # how many such tasks the whole site could run at a time
    nodes: int
    part: Resources  # of each of those
    gears: tuple[Gear, ...]  # from the one that takes least energy up to the full clock
    offer: Offer
    idle_watts: float  # of the CPUs and GPUs that it takes, while they have no task
    allocation_lanes: int

    @property
    def watts(self) -> float:
        return self.gears[-1].watts


class Fits:
    """Groups of one size fit alike, so each size is worked out once."""

    def __init__(self, sites: Sequence[SiteOutlook], now: float) -> None:
        self._now = now
        self._known: dict[tuple[object, ...], Fit] = {}
        shapes = [shape for site in sites for shape in site.offers]
        self._cpu_watts = fmean([shape.watts / shape.cpus for shape in shapes if shape.watts] or [_CPU_WATTS])
        self._gpu_watts = fmean([shape.gpu_watts for shape in shapes if shape.gpu_watts] or [_GPU_WATTS])

    def at(self, site: SiteOutlook, group: Group, least_walltime: float = 0.0) -> Fit | None:
        """In the shape that the provisioner would lean to: the largest, and one without GPUs unless they are needed."""
        best: tuple[tuple[bool, int], Fit] | None = None
        for shape, offer in site.offers.items():
            is_open = (shape.reservation_start or 0.0) <= self._now
            if is_open and least_walltime <= offer.walltime and not mismatch(group, offer, self._now):
                key = offer, group.resources, group.needs.mpi_ranks, group.needs.mpi_ranks_per_node
                fit = self._known.get(key) or self._known.setdefault(key, self._fit(site, shape, offer, group))
                appeal = bool(group.resources.gpus) == bool(shape.gpus), fit.lanes
                if best is None or appeal > best[0]:
                    best = appeal, fit
        return best[1] if best else None

    def _fit(self, site: SiteOutlook, shape: Shape, offer: Offer, group: Group) -> Fit:
        spec, nodes = site.spec, len(layout(group, offer, self._now)) or 1
        part = room_needed(group, offer, self._now)
        lanes = lanes_in(offer.resources, shape.nodes, part, nodes)
        gpu_watts = part.gpus * nodes * (shape.gpu_watts or self._gpu_watts)
        other_watts = group.resources.cpus * (shape.watts / shape.cpus if shape.watts else self._cpu_watts)
        # A GPU that tasks share has one clock for all of them.
        model = shape.gpu_model if spec.gpu_clocks and shape.gpu_watts and part.gpus >= 1 else None
        gears = gears_of(model, gpu_watts, other_watts)
        idle = shape.power.idle_watts(group.resources.cpus, part.gpus * nodes) or 0.0
        return Fit(lanes * spec.max_allocations, nodes, part, gears, offer, idle, lanes)


def lanes_in(node: Resources, nodes: int, part: Resources, parts: int) -> int:
    """How many tasks of so many parts an allocation of such nodes runs at a time."""
    return max(1, part.copies_in(node) * nodes // parts)


@lru_cache(maxsize=1024)
def gears_of(model: GpuModel | None, gpu_watts: float, other_watts: float) -> tuple[Gear, ...]:
    """Each step up buys its speed for more watts than the last did, so no mix of two beats one between them."""
    gears = [Gear(1.0, other_watts + gpu_watts)]
    for clock in model.clocks[1:] if model else ():
        assert model
        gear = Gear(model.speed(clock), other_watts + gpu_watts * model.power(clock))
        if gear.watts / gear.speed < (1 - _WORTH_SLOWING) * gears[0].watts / gears[0].speed:
            while gears[1:] and _slope(gear, gears[0]) >= _slope(gears[0], gears[1]):
                del gears[0]
            gears.insert(0, gear)
    return tuple(gears)


def few_of(gears: Sequence[Gear]) -> Sequence[Gear]:
    """Those between them gain too little to be worth trying."""
    return (gears[0], gears[len(gears) // 2], gears[-1]) if len(gears) > 3 else gears


def steps_of(gears: Sequence[Gear]) -> list[Gear]:
    """What each gear adds to the one below, or to standing still."""
    return [Gear(high.speed - low.speed, high.watts - low.watts) for low, high in pairwise([Gear(0.0, 0.0), *gears])]


def _slope(low: Gear, high: Gear) -> float:
    return (high.watts - low.watts) / max(high.speed - low.speed, 1e-9)
