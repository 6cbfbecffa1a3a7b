"""When some tasks end, on the pilots that a bundle has and those that are on their way. Plain values only."""

import math
from collections import defaultdict
from typing import NamedTuple

from towline_broker.lifetimes.estimates import Estimate
from towline_broker.lifetimes.odds import useful_share
from towline_broker.scheduling.matching import Place
from towline_broker.tasks.needs import Needs
from towline_wire.checkpoint_interval import FIRST_COST_SECONDS, best_interval

_FARTHEST_SECONDS = 365 * 86400.0
_HALVINGS = 30
_STEPS_PER_RUN = 20
# Where less of the time than this goes to work that is kept, luck decides.
_LEAST_SHARE = 0.1
_UNKNOWN = Estimate()


class Starts(NamedTuple):
    """Of one group's running tasks on one pilot."""

    number: int
    mean_start: float
    last_start: float


class _Lane(NamedTuple):
    """Times are in seconds from now."""

    free_in: float
    seconds: float  # for each task
    until: float

    def done_by(self, horizon: float) -> int:
        return max(0, math.floor((min(horizon, self.until) - self.free_in) / self.seconds + 1e-9))


class Course:
    """Add the lanes, and ask for the finish. Each unstarted task takes `runtime`."""

    def __init__(self, runtime: float, unstarted: float, now: float) -> None:
        self._runtime, self._unstarted, self._now = runtime, unstarted, now
        self._ends: list[float] = []
        self._lanes: dict[tuple[float, ...], _Lane] = {}
        self._numbers: defaultdict[tuple[float, ...], float] = defaultdict(float)

    def add_pilot(self, place: Place, needs: Needs, runtime: float, lanes: int, running: Starts | None) -> None:
        known, busy = place.offer.estimate or _UNKNOWN, running.number if running else 0
        life = known.survival.mean_left(place.age(self._now), place.deadline - self._now)
        if running:
            left = max(0.0, running.mean_start + runtime - self._now)
            if left > life:
                self._unstarted += busy * ((left - life) / self._runtime if needs.checkpoints else 1)
            else:
                self._ends.append(running.last_start + runtime)
            self._add(busy, _Lane(left, self._runtime, life))
        self._add(lanes - busy, _Lane(known.staging.seconds(needs.bulky, place.cached), self._runtime, life))
        if place.allocation_id and life < math.inf:
            self.add_allocations(place, needs, max(lanes, busy), life)

    def add_gangs(self, runtime: float, running: Starts) -> None:
        self._ends.append(running.last_start + runtime)
        self._add(running.number, _Lane(max(0.0, running.mean_start + runtime - self._now), self._runtime, math.inf))

    def add_allocations(self, place: Place, needs: Needs, lanes: float, asked_in: float) -> None:
        """Like this place's, one after another. Each queues and stages anew."""
        known, walltime, runtime = place.offer.estimate or _UNKNOWN, place.offer.walltime, self._runtime
        wait, staging = known.wait.seconds if known.wait else 0.0, known.staging.seconds(needs.bulky)
        life = known.survival.mean_left(0.0, walltime)
        at_risk = min(runtime, best_interval(FIRST_COST_SECONDS, 1 / life)) if needs.checkpoints else runtime
        share = useful_share(known.survival, 0.0, staging, at_risk, walltime)
        if share < _LEAST_SHARE:
            return
        if not known.survival.is_mortal:
            # The first runs its tasks at full speed. Only a long queue feels the gaps between allocations.
            self._add(lanes, _Lane(asked_in + wait + staging, runtime, asked_in + wait + walltime))
            asked_in += wait + walltime
        if asked_in < math.inf:
            self._add(lanes, _Lane(asked_in + wait, runtime / share * (1 + wait / life), math.inf))

    def finish(self, longest_queued: float) -> float | None:
        """None if the lanes would never have run them all."""
        if not self._unstarted:
            return max(self._ends, default=None)
        early, late = 0.0, 1.0
        while not self._is_done_by(late):
            if late > _FARTHEST_SECONDS:
                return None
            early, late = late, 4 * late
        for _ in range(_HALVINGS):
            middle = (early + late) / 2
            early, late = (early, middle) if self._is_done_by(middle) else (middle, late)
        return max([self._now + max(late, longest_queued), *self._ends])

    def _add(self, number: float, lane: _Lane) -> None:
        """Lanes that hardly differ are counted together, since there may be thousands."""
        if number > 0:
            step = self._runtime / _STEPS_PER_RUN
            kind = (_roughly(lane.free_in / step), lane.seconds, _roughly(lane.until / step))
            self._lanes.setdefault(kind, lane)
            self._numbers[kind] += number

    def _is_done_by(self, horizon: float) -> bool:
        done = sum(self._numbers[kind] * lane.done_by(horizon) for kind, lane in self._lanes.items())
        return done >= self._unstarted - 1e-6


def _roughly(steps: float) -> float:
    """To a step, or to two digits if that is coarser."""
    return float(round(steps)) if steps < 100 else float(f"{steps:.2g}")
