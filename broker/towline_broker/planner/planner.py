"""Make a plan for the flexible groups of a queue.

Deadlines come first: a group whose safe start has come is let go. The rest are priced against each other and against
the work to be expected, and then each, the most urgent first, starts the tasks that would cost no less later.
"""

from collections.abc import Iterable, Sequence

from towline_broker.planner import background, deadlines, surges
from towline_broker.planner.fits import Fits
from towline_broker.planner.flexible import Flexible, Work, alike, fits_at, likely_runtime, worth_planning
from towline_broker.planner.loads import Load, forecast_of
from towline_broker.planner.market import Market
from towline_broker.planner.outlook import Outlook
from towline_broker.planner.slots import Slots
from towline_broker.planner.timings import time_group
from towline_broker.planner.windows import has_much_to_gain
from towline_broker.scheduling.demand import Queue
from towline_broker.scheduling.plan import Plan, Timing

_LONGEST_REVIEW = 600.0


def make_plan(queue: Queue, outlook: Outlook, now: float) -> Plan:
    """Changes nothing. `queue.follow` puts the plan into effect."""
    has_flexible = any(demand.ready and demand.group.needs.optimize for demand in queue.demands)
    if has_flexible and any(forecast_of(site, now) for site in outlook.sites):
        return _Planning(queue, outlook, now).plan()
    return Plan(review_at=now + _LONGEST_REVIEW)


class _Planning:
    def __init__(self, queue: Queue, outlook: Outlook, now: float) -> None:
        self._queue, self._now = queue, now
        self._fits = Fits(outlook.sites, now)
        self._due = deadlines.due_times(queue, outlook, self._fits)
        forecasts = [forecast for site in outlook.sites if (forecast := forecast_of(site, now))]
        self._slots = Slots(now, [time for time in self._due.values() if time > now] or [now], forecasts)
        self._loads = [Load(site, self._slots) for site in outlook.sites]
        self._expected = background.expect(outlook, self._loads, self._fits, now)
        elapsed = background.longest_running(outlook, now)
        self._works = {
            demand: Work(demand, likely_runtime(demand, elapsed.get(demand.group.id, 0.0)), fits)
            for demand in queue.demands
            if demand.ready and queue.could_ever_lend(demand) and (fits := fits_at(demand, self._loads, self._fits))
        }

    def plan(self) -> Plan:
        now, slots = self._now, self._slots
        flexible = self._flexible()
        groups = [group for group in flexible if group.latest > now and has_much_to_gain(group, slots)]
        pressed = frozenset(group.demand.group.id for group in flexible if group.latest <= now)
        self._enter_background(groups)
        for members in alike(groups):
            deadlines.allow_for_others(members, groups, slots)
            surges.allow_for_surges(members, groups, self._expected, now)
        timings = self._timings(groups)
        return Plan(timings, pressed, self._review_at(timings.values()))

    def _flexible(self) -> list[Flexible]:
        """Each with the safe start that it would have if it need not share the sites."""
        works = (work for demand, work in self._works.items() if demand in self._due)
        groups = [group for work in works if (group := _as_flexible(work, self._queue, self._now))]
        rivals = [*self._works.values(), *self._expected.plain, *self._expected.flexible]
        for members in alike(groups):
            crowd = deadlines.crowd_around(members[0], rivals)
            for group in members:
                deadlines.set_last_start(group, self._due[group.demand], crowd, self._now)
        deadlines.allow_for_caps(groups, self._queue)
        return groups

    def _enter_background(self, planned: Sequence[Flexible]) -> None:
        runtimes = {group.demand.group.id: group.runtime for group in planned}
        for load in self._loads:
            background.enter_running(load, self._queue, self._fits, runtimes, self._now)
        others = (work for demand, work in self._works.items() if demand.group.id not in runtimes)
        background.enter_waiting(others, self._queue)
        for load in self._loads:
            background.enter_expected(load, self._expected, self._slots)

    def _timings(self, groups: Sequence[Flexible]) -> dict[int, Timing]:
        markets: dict[Flexible, Market] = {}
        for members in alike(groups):
            markets |= dict.fromkeys(members, Market(members[0], groups, self._expected, self._slots))
        timings = {}
        for group in sorted(groups, key=self._turn):
            sites = self._works[group.demand].fits
            timings[group.demand.group.id] = time_group(group, sites, markets[group], self._queue, self._slots)
        return timings

    def _turn(self, group: Flexible) -> tuple[float, float]:
        """The most urgent first. Wide tasks seldom find room, so their slack counts for less."""
        return max(0.0, group.latest - self._now) * group.lanes, (group.latest_alone - self._now) * group.lanes

    def _review_at(self, timings: Iterable[Timing]) -> float:
        leads = {0.0, *(load.opens - self._now for load in self._loads)}
        changes = [time - lead for time in self._slots.times for lead in leads]
        moments = [*changes, *(timing.lapses for timing in timings), self._now + _LONGEST_REVIEW]
        return min(moment for moment in moments if moment > self._now)


def _as_flexible(work: Work, queue: Queue, now: float) -> Flexible | None:
    """None unless a site that it would use has a forecast."""
    fits = worth_planning(work.fits)
    if not any(forecast_of(load.site, now) for load in fits):
        return None
    if work.demand.runtime is None:
        fits = {load: fit._replace(gears=fit.gears[-1:]) for load, fit in fits.items()}
    at_once = min(deadlines.at_once(work.demand, queue), deadlines.proven_lanes(fits))
    return Flexible(work.demand, work.runtime, fits, at_once)
