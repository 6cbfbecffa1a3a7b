"""The things that come and go in a simulated run, and the agenda of what happens to them next."""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from towline_broker.scheduling.pool import Session
from towline_broker.simulator.scenario import Site
from towline_broker.tasks.catalog import Group
from towline_core.site import Shape
from towline_wire.resources import Resources


class Agenda:
    def __init__(self, now: float) -> None:
        self.now = now
        self._events: list[tuple[float, int, Callable[..., bool], tuple[Any, ...]]] = []
        self._order = count()

    @property
    def next_at(self) -> float:
        return self._events[0][0] if self._events else math.inf

    def add(self, moment: float, event: Callable[..., bool], *arguments: Any) -> None:
        """An event says whether it changed anything, since what it concerns may be gone by then."""
        heapq.heappush(self._events, (moment, next(self._order), event, arguments))

    def advance(self, limit: float) -> bool:
        """To the next moment at which something is due, or else to the limit. Says whether anything changed."""
        self.now, has_changed = min(self.next_at, limit), False
        while self.next_at <= self.now:
            _, _, event, arguments = heapq.heappop(self._events)
            has_changed |= event(*arguments)
        return has_changed


@dataclass(eq=False)
class Allocation:
    """Its first fields are those of the broker's table, which the provisioner reads."""

    id: int
    site_id: int
    shape: dict[str, Any]
    walltime: float
    created: float
    site: Site
    asked: Shape
    state: str = "pending"
    pilots: int = 0
    user: None = None
    unwanted: None = None
    retiring: bool = False
    is_test: bool = False
    started: float | None = None
    ended: float | None = None
    died: bool = False
    idle_since: float | None = None
    staging: float = 0.0  # how long its pilots take over one bundle's data
    members: list["Pilot"] = field(default_factory=list)


@dataclass(eq=False)
class Pilot:
    session: Session
    allocation: Allocation
    attempts: list["Attempt"] = field(default_factory=list)
    staged_at: dict[str, float] = field(default_factory=dict)


@dataclass(eq=False)
class Task:
    group: Group
    index: int
    runtime: float  # at full clock
    checkpoint_cost: float | None = None
    saved: float = 0.0  # of its run time
    attempts: list["Attempt"] = field(default_factory=list)  # those under way: one, or with a duplicate two
    is_duplicated: bool = False


@dataclass(eq=False)
class Attempt:
    task: Task
    places: list[tuple[Pilot, Resources]]
    started: float  # once its data is staged
    speed: float = 1.0
    gpu_power: float = 1.0
    is_duplicate: bool = False
    ended: float | None = None
    kept: float = 0.0  # its seconds that went into a checkpoint or the result

    @property
    def allocation(self) -> Allocation:
        return self.places[0][0].allocation

    @property
    def is_seated(self) -> bool:
        """The broker books these beside a pilot's lanes."""
        return self.is_duplicate or len(self.places) > 1

    @property
    def seconds(self) -> float:
        return max(0.0, (self.ended or self.started) - self.started)
