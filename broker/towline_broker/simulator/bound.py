"""The least carbon that any schedule of this work could emit, as a linear programme with perfect foresight.

It knows every arrival, run time and the weather. Each relaxation only lowers it: no queue, staging, death or idle
time; and a task may pause, move, change its clock and run in as many pieces at once as its group has tasks.
A bundle ends by its deadline, or when run-now ends it if that is later or it has none, so run-now is one solution.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from towline_broker.scheduling.matching import mismatch
from towline_broker.simulator.measures import Figures, end_of
from towline_broker.simulator.run import History
from towline_broker.simulator.scenario import HOUR, Scenario, Site, parts_on
from towline_broker.simulator.weather import STEP, Weather
from towline_broker.simulator.work import Bundle
from towline_broker.tasks.catalog import Group
from towline_core.errors import TowlineError

_INFINITE = 1e30
_MOST_COLUMNS = 3_000_000


class _Way(NamedTuple):
    """To run one task."""

    site: Site
    speed: float
    kilowatts: float
    cpus: float
    gpus: float


def require_solver() -> Any:
    try:
        import highspy
    except ImportError:
        raise TowlineError("the bound needs highspy", fix="Run: pip install 'towline[simulate]'") from None
    return highspy


def least_carbon(
    scenario: Scenario, bundles: Sequence[Bundle], weather: Mapping[str, Weather], run_now: History
) -> Figures:
    """Its unknowns are the hours that each group's tasks run in each step of the weather, in each way."""
    programme, offers = _Programme(), {site: site.offers() for site in scenario.sites}
    steps: set[tuple[Site, int]] = set()
    for bundle in bundles:
        due = max(bundle.finish_by or 0.0, end_of(bundle, run_now))
        for group, runtimes in bundle.runtimes.items():
            ways = list(_ways(group, offers))
            programme.limits["work", group.id] = (sum(runtimes) / HOUR, _INFINITE)
            for step, hours in _overlaps(bundle.submitted - scenario.start, due - scenario.start):
                programme.limits["tasks", group.id, step] = (0.0, len(runtimes) * hours)
                for way in ways:
                    steps.add(at := (way.site, step))
                    uses = {("cpus", *at): way.cpus, ("gpus", *at): way.gpus, ("drawn", *at): way.kilowatts}
                    programme.add(0.0, _INFINITE, {("work", group.id): way.speed, ("tasks", group.id, step): 1, **uses})
    until = scenario.start + STEP * max((step for _, step in steps), default=0)
    truths = {site: weather[site.spec.name].truth(until) for site in scenario.sites}
    for site, step in sorted(steps, key=lambda at: (at[0].spec.name, at[1])):
        truth = truths[site]
        assert truth
        power = truth.at(scenario.start + STEP * step)
        programme.limits["drawn", site, step] = (-_INFINITE, 0.0)
        for resource in ("cpus", "gpus"):
            programme.limits[resource, site, step] = (0.0, site.capacity(resource) * STEP / HOUR)
        supply = (power.renewable or 0.0) / 1000 * STEP / HOUR
        programme.add(site.spec.renewable_carbon, supply, {("drawn", site, step): -1})
        programme.add(power.carbon, _INFINITE, {("drawn", site, step): -1})
    return {"carbon_kg": programme.minimum() / 1000}


def _overlaps(start: float, end: float) -> Iterator[tuple[int, float]]:
    for step in range(int(start // STEP), int(end // STEP) + 1):
        if (seconds := min(end, (step + 1) * STEP) - max(start, step * STEP)) > 0:
            yield step, seconds / HOUR


def _ways(group: Group, offers: Mapping[Site, Mapping[Any, Any]]) -> Iterator[_Way]:
    for site, its_own in offers.items():
        ways: dict[_Way, None] = {}
        for shape, offer in its_own.items():
            if mismatch(group, offer, 0.0):
                continue
            cpus, gpus = group.resources.cpus, sum(part.gpus for part in parts_on(group.needs, offer))
            model = shape.gpu_model if gpus and site.spec.gpu_clocks else None
            for speed, power in [(model.speed(c), model.power(c)) for c in model.clocks] if model else [(1.0, 1.0)]:
                ways[_Way(site, speed, (shape.power.busy_watts(cpus, gpus, power) or 0.0) / 1000, cpus, gpus)] = None
        yield from (way for way in ways if not any(_beats(other, way) for other in ways))


def _beats(one: _Way, other: _Way) -> bool:
    """It is faster, and takes no more energy or room for the same work."""
    is_thriftier = one.kilowatts / one.speed <= other.kilowatts / other.speed
    return one.speed > other.speed and is_thriftier and one.gpus <= other.gpus


class _Programme:
    def __init__(self) -> None:
        self.limits: dict[tuple[Any, ...], tuple[float, float]] = {}  # of each row's sum
        self._rows: defaultdict[tuple[Any, ...], int] = defaultdict(lambda: len(self._rows))
        self._costs: list[float] = []
        self._most: list[float] = []
        self._starts: list[int] = []
        self._indexes: list[int] = []
        self._values: list[float] = []

    def add(self, cost: float, most: float, in_rows: Mapping[Any, float]) -> None:
        if len(self._costs) >= _MOST_COLUMNS:
            raise TowlineError("this is too much work to bound", fix="Shorten it with --duration, or leave bound out.")
        self._costs.append(cost)
        self._most.append(most)
        self._starts.append(len(self._values))
        self._indexes += map(self._rows.__getitem__, in_rows)
        self._values += in_rows.values()

    def minimum(self) -> float:
        if not self._costs:
            return 0.0
        highspy = require_solver()
        solver = highspy.Highs()
        solver.silent()
        # Only the optimum's value is wanted, and the interior point method gets there in half the time.
        solver.setOptionValue("solver", "ipm")
        solver.setOptionValue("run_crossover", "choose")
        lowest, highest = zip(*map(self.limits.__getitem__, self._rows), strict=True)
        solver.addRows(len(lowest), lowest, highest, 0, [], [], [])
        columns, matrix = len(self._costs), (len(self._values), self._starts, self._indexes, self._values)
        solver.addCols(columns, self._costs, [0.0] * columns, self._most, *matrix)
        solver.run()
        if (status := solver.getModelStatus()) != highspy.HighsModelStatus.kOptimal:
            raise TowlineError(f"the bound has no solution: {solver.modelStatusToString(status).lower()}")
        return float(solver.getObjectiveValue())
