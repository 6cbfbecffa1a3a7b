"""The lanes that one set of tasks can count on, and which of them are steady."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from towline_broker.lifetimes.estimates import Estimate
from towline_broker.lifetimes.finishing import Batch, Supply
from towline_broker.lifetimes.odds import STEADY, useful_share
from towline_broker.scheduling.demand import Demand


@dataclass(frozen=True)
class Source:
    """Alike lanes. Its times are in seconds from now."""

    estimate: Estimate
    staging: float  # that its pilots have yet to do
    start: float
    age: float  # of its pilots, at `start`
    time_left: float  # likewise
    renews: bool = False  # these are allocations to come, each followed by another


class Prospects:
    def __init__(self, lengths: Mapping[Demand, Batch]) -> None:
        """For demands that differ only in run time, shortest first."""
        self.lengths = lengths
        self.example = next(iter(lengths))
        self.lanes: defaultdict[Source, float] = defaultdict(float)
        self.shapes: dict[int, list[tuple[Source, float]]] = {}  # that each site could be asked for, with their lanes
        self.lanes_to_ask_for: dict[int, float] = {}  # that are steady, by site
        self.returning: defaultdict[Batch, float] = defaultdict(float)  # running tasks that will be cut off
        self.running_for = 0.0  # until the others are due to end
        self._steady: dict[Estimate, bool] = {}

    @property
    def has_choice(self) -> bool:
        return not all(self._steady.values())

    def add(self, source: Source, lanes: float) -> None:
        if lanes > 0 and source.time_left > 0:
            self.lanes[source] += lanes

    def note_running(self, batch: Batch, due_in: float, chance: float, count: float) -> None:
        self.returning[batch] += (1 - chance) * count
        if chance >= STEADY:
            self.running_for = max(self.running_for, due_in)

    def settle(self) -> None:
        """Tell the steady from the rest. Shapes share their site's cap, so only one steady shape of each counts."""
        sources = (*self.lanes, *(source for shapes in self.shapes.values() for source, _ in shapes))
        longest = max(batch.exposure for batch in self.lengths.values())
        chances = {known: self._chance(known, longest) for known in {source.estimate for source in sources}}
        self._steady = {known: chance >= STEADY * max(chances.values()) for known, chance in chances.items()}
        for site_id, shapes in self.shapes.items():
            steady = [each for each in shapes if self.is_steady(each[0].estimate)]
            for source, lanes in (each for each in shapes if each not in steady):
                self.add(source, lanes)
            if steady:
                source, self.lanes_to_ask_for[site_id] = max(steady, key=lambda each: each[1])
                self.add(source, self.lanes_to_ask_for[site_id])

    def is_steady(self, known: Estimate) -> bool:
        return self._steady.get(known, False)

    def steady_chances(self, exposure: float) -> list[float]:
        """On a new pilot of each steady shape."""
        return [self._chance(known, exposure) for known, is_steady in self._steady.items() if is_steady]

    def supply(self, source: Source, batches: Sequence[Batch]) -> Supply:
        survival, wait, is_steady = source.estimate.survival, source.estimate.wait, self.is_steady(source.estimate)
        age, start, staging, time_left = source.age, source.start, source.staging, source.time_left
        life = survival.mean_left(age, time_left)
        held = 1 / (1 + wait.seconds / life) if source.renews and wait else 1.0
        shares = tuple(held * useful_share(survival, age, staging, batch.exposure, time_left) for batch in batches)
        chances = tuple(survival.chance(age, staging + batch.exposure) for batch in batches)
        end = math.inf if source.renews else start + life
        if is_steady and survival.chance(age, staging) >= STEADY:
            start, staging = start + staging, 0.0  # the shares spread it over a life that may far outlast these tasks
        return Supply(self.lanes[source], start, end, staging, is_steady, shares, chances)

    def _chance(self, known: Estimate, exposure: float) -> float:
        return known.survival.chance(0.0, known.staging.seconds(self.example.group.needs.bulky) + exposure)
