"""The bundles of one seed. They are drawn before anything runs, so every policy gets the same."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from random import Random
from typing import Any, NamedTuple

from towline_broker.scheduling.demand import Demand
from towline_broker.scheduling.matching import obstacle
from towline_broker.scheduling.offers import Offer
from towline_broker.simulator.chance import around_one, stream
from towline_broker.simulator.scenario import Scenario, Source, Trace, parts_on
from towline_broker.tasks.catalog import Group
from towline_broker.tasks.needs import Needs
from towline_core.errors import InputError
from towline_core.wording import counted

# Shorter tasks would be stocked several deep on a pilot, which is not simulated.
SHORTEST_TASK = 2.0
# A pilot keeps so much of its wall time for leaving, or a twentieth if that is less.
LEAVING_SECONDS = 60.0


@dataclass(frozen=True, eq=False)
class Bundle:
    number: int
    submitted: float
    finish_by: float | None
    runtimes: dict[Group, list[float]]  # of each task, at full clock
    checkpoint_cost: float | None = None

    @property
    def is_plain(self) -> bool:
        return not any(group.needs.optimize for group in self.runtimes)


class _Draft(NamedTuple):
    at: float  # after the start
    user: str
    parts: list[tuple[Needs, list[float]]]  # each with its tasks' run times
    checkpoint_cost: float | None = None


def draw_work(scenario: Scenario, utilisation: float | None, seed: int) -> list[Bundle]:
    """In the order of their submission."""
    drafts = list(_from_trace(scenario, scenario.trace, stream(seed, "trace"))) if scenario.trace else []
    for place, source in enumerate(scenario.sources):
        drafts += _from_source(scenario, source, utilisation or 0.0, stream(seed, "source", place), f"data{place}")
    bundles, group_ids = [], count(1)
    owner_ids: dict[str, int] = {}
    for number, (at, user, parts, checkpoint_cost) in enumerate(sorted(drafts, key=lambda draft: draft.at), 1):
        owner_id, submitted = owner_ids.setdefault(user, len(owner_ids) + 1), scenario.start + at
        groups = {Group(next(group_ids), number, owner_id, user, needs, submitted): times for needs, times in parts}
        bundles.append(Bundle(number, submitted, parts[0][0].finish_by, groups, checkpoint_cost))
    return bundles


def offered_load(scenario: Scenario, bundles: list[Bundle]) -> float | None:
    """The work's share of what the sites could do while it arrives. None if it all comes at once."""
    span = bundles[-1].submitted - bundles[0].submitted if bundles else 0.0
    span = scenario.duration if scenario.duration and scenario.utilisation else span
    offers = _offers(scenario)
    groups = (each for bundle in bundles for each in bundle.runtimes.items())
    work = sum(_width(scenario, group.needs, offers) * sum(times) for group, times in groups)
    return work / (span * scenario.capacity) if span else None


def has_taker(scenario: Scenario, needs: Needs, user: str) -> bool:
    return bool(_takers(scenario, needs, user))


def fitting_jobs(scenario: Scenario) -> Scenario:
    """Without the jobs of its trace that no shape could run."""
    if not (trace := scenario.trace):
        return scenario
    walltimes = _walltimes(scenario, trace)
    jobs = tuple(job for job in trace.jobs if job.runtime + LEAVING_SECONDS < walltimes[job.processors])
    if not jobs:
        raise InputError(f"no job of the trace fits a shape in {scenario.name}", fix="Add a larger or longer shape.")
    if misfits := len(trace.jobs) - len(jobs):
        note = f"Left out: {counted(misfits, 'job')} too wide or too long for every shape."
        return replace(scenario, trace=replace(trace, jobs=jobs), notes=(*scenario.notes, note))
    return scenario


def _walltimes(scenario: Scenario, trace: Trace) -> dict[int, float]:
    """The longest that a job of so many processors can have."""
    return {
        processors: max((offer.walltime for offer in _takers(scenario, _needs_of(processors, 0.0), "")), default=0.0)
        for processors in {job.processors for job in trace.jobs}
    }


def _takers(scenario: Scenario, needs: Needs, user: str) -> list[Offer]:
    demand = Demand(Group(0, 0, 0, user, needs), 1)
    return [offer for offer in _offers(scenario) if not obstacle(demand, offer, 0.0)]


def _needs_of(processors: int, expected_runtime: float) -> Needs:
    return Needs(mpi_ranks=processors if processors > 1 else None, expected_runtime=expected_runtime)


def _offers(scenario: Scenario) -> list[Offer]:
    return [offer for site in scenario.sites for offer in site.offers().values()]


def _width(scenario: Scenario, needs: Needs, offers: list[Offer]) -> float:
    """How much of the scenario's resource one task takes."""
    if scenario.resource == "cpus" or not needs.mpi_ranks:
        return float(getattr(needs.resources(), scenario.resource))
    return min(sum(part.gpus for part in parts_on(needs, offer)) for offer in offers if offer.resources.gpus)


def _from_source(scenario: Scenario, source: Source, utilisation: float, random: Random, data: str) -> Iterator[_Draft]:
    if source.share is None:
        if source.at <= (scenario.duration or math.inf):
            yield _draft(scenario, source, source.at, random, data)
        return
    offers, duration = _offers(scenario), scenario.duration or 0.0
    size = sum(_width(scenario, p.needs, offers) * p.tasks.mean * p.expected_runtime.mean for p in source.parts)
    # As many as the utilisation needs on average, so that seeds differ in when they come and hardly in how many.
    wanted = utilisation * source.share * scenario.capacity * duration / size
    for place in range(int(wanted + random.random())):
        yield _draft(scenario, source, random.uniform(0.0, duration), random, f"{data}.{place}")


def _draft(scenario: Scenario, source: Source, at: float, random: Random, data: str) -> _Draft:
    shared: dict[str, Any] = {"optimize": source.optimize, "bulky": [data] if source.staged else []}
    shared |= {"duplicate_stragglers": source.duplicate_stragglers, "checkpoints": source.checkpoint_cost is not None}
    if source.finish_by:
        shared["finish_by"] = scenario.start + at + source.finish_by.draw(random)
    parts = []
    for part in source.parts:
        expected, tasks = max(part.expected_runtime.draw(random), SHORTEST_TASK), part.tasks.draw_whole(random)
        times = [max(expected * around_one(random, part.runtime_error), SHORTEST_TASK) for _ in range(tasks)]
        parts.append((part.needs.model_copy(update={**shared, "expected_runtime": expected}), times))
    return _Draft(at, source.user, parts, source.checkpoint_cost)


def _from_trace(scenario: Scenario, trace: Trace, random: Random) -> Iterator[_Draft]:
    walltimes = _walltimes(scenario, trace)
    for job in trace.jobs:
        if job.at - trace.jobs[0].at > (scenario.duration or math.inf):
            return
        runtime = max(job.runtime, SHORTEST_TASK)
        expected = min(max(runtime * around_one(random, trace.runtime_error), SHORTEST_TASK), walltimes[job.processors])
        needs, finish_by = (
            _needs_of(job.processors, expected),
            scenario.start + job.at + runtime + trace.slack.draw(random),
        )
        if random.random() < trace.flexible:
            needs = needs.model_copy(update={"optimize": "carbon", "finish_by": finish_by})
        yield _Draft(job.at, job.user, [(needs, [runtime])])
