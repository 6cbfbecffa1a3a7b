"""Decide for each group which tries are worth making: those that bring its bundle's end nearer."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence

from towline_broker.lifetimes.estimates import SLOW_STAGING, Estimate
from towline_broker.lifetimes.finishing import Batch, Projection
from towline_broker.lifetimes.odds import STEADY, Steering
from towline_broker.lifetimes.prospects import Prospects
from towline_broker.lifetimes.survey import Starts, Survey, rounded
from towline_broker.scheduling.demand import Demand, Queue
from towline_broker.scheduling.pool import Pool
from towline_broker.sites.situation import Situation

# Those further back have no steady lanes to count on anyway.
_MOST_SETS = 20
# A task that saves its state is taken to do so at least this often.
_BETWEEN_SAVES = 600.0


def steer(
    queue: Queue, pool: Pool, situations: Sequence[Situation], starts: Callable[[], Starts], now: float
) -> dict[int, Steering]:
    """By group, for `Queue.steer`. A group that is left out is placed as if there were no history."""
    queue.steer({})
    known = {offer.estimate for here in situations for offer in here.site.offers.values() if offer.estimate}
    sets = [alike for alike in _sets_of_alike(queue) if any(_is_at_stake(demand, known) for demand in alike)]
    if not sets:
        return {}
    survey = Survey(pool, situations, starts(), now)
    found: dict[int, Steering] = {}
    for alike in sets[:_MOST_SETS]:
        found |= _steer(survey.look(_lengths(alike)))
    return found


def _sets_of_alike(queue: Queue) -> list[list[Demand]]:
    """The groups of one bundle that differ only in run time, in the order in which they are served."""
    sets: dict[Hashable, list[Demand]] = {}
    for demand in sorted(queue.demands, key=lambda demand: -demand.group.needs.priority):
        # Where tasks wait for clean power, or are kept apart as suspects, lanes tell nothing of when they end.
        if _runtime(demand) and not (demand.timing or demand.group.needs.crowd):
            sets.setdefault((demand.group.bundle, demand.group.kind), []).append(demand)
    return list(sets.values())


def _is_at_stake(demand: Demand, estimates: Iterable[Estimate]) -> bool:
    bulky, exposure = demand.group.needs.bulky, _exposure(demand)
    return any(
        each.staging.seconds(bulky) >= SLOW_STAGING or max(each.survival.rates) * exposure > 1 - STEADY
        for each in estimates
    )


def _runtime(demand: Demand) -> float:
    """Zero while nothing is known."""
    return max(demand.typical or demand.runtime or 0.0, demand.group.needs.outlasted or 0.0)


def _exposure(demand: Demand) -> float:
    return min(_runtime(demand), _BETWEEN_SAVES if demand.group.needs.checkpoints else math.inf)


def _lengths(alike: list[Demand]) -> dict[Demand, Batch]:
    by_length: dict[float, list[Demand]] = {}
    for demand in sorted(alike, key=_runtime):
        by_length.setdefault(rounded(_runtime(demand)), []).append(demand)
    lengths: dict[Demand, Batch] = {}
    for demands in by_length.values():
        middle = demands[len(demands) // 2]
        lengths |= dict.fromkeys(demands, Batch(_runtime(middle), _exposure(middle), sum(d.ready for d in demands)))
    return lengths


def _steer(found: Prospects) -> dict[int, Steering]:
    if not found.lanes:
        return {demand.group.id: Steering(batch.runtime, batch.exposure) for demand, batch in found.lengths.items()}
    lengths = dict.fromkeys(found.lengths.values())
    batches = [batch._replace(tasks=batch.tasks + found.returning[batch]) for batch in lengths]
    supplies = {source: found.supply(source, batches) for source in found.lanes}
    least_chance = Projection(batches, list(supplies.values()), found.running_for).least_chance()
    warm = [supply for source, supply in supplies.items() if source.staging < SLOW_STAGING and not source.renews]
    warm_finish = Projection(batches, warm, found.running_for).finish_in(least_chance)
    steerings = {}
    for batch in lengths:
        chances = found.steady_chances(batch.exposure)
        steerings[batch] = Steering(
            batch.runtime,
            batch.exposure,
            best_chance=max(chances),
            least_chance=min(least_chance, STEADY * min(chances)),
            most_staging=max(SLOW_STAGING, warm_finish - batch.runtime),
            has_choice=found.has_choice,
        )
    return {demand.group.id: steerings[batch] for demand, batch in found.lengths.items()}
