"""What the planner would be told of the simulated pool, and so its plan."""

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence

from towline_broker.planner.outlook import REMEMBERED_SECONDS, Outlook, Running, SiteOutlook
from towline_broker.planner.planner import make_plan
from towline_broker.scheduling.demand import Demand, Queue
from towline_broker.scheduling.plan import Plan
from towline_broker.simulator.backlog import Backlog
from towline_broker.simulator.fleet import Fleet
from towline_broker.simulator.weather import Weather
from towline_broker.simulator.work import Bundle

# The broker plans again within seconds of a task's end. That would take most of a run's time.
_PAUSE = 120.0


class Planning:
    def __init__(
        self, fleet: Fleet, backlog: Backlog, bundles: Sequence[Bundle], weather: Mapping[str, Weather]
    ) -> None:
        self._fleet, self._backlog, self._bundles, self._weather = fleet, backlog, bundles, weather
        self.plan = Plan()
        self._made_at = 0.0

    @property
    def review_at(self) -> float:
        has_moved = max(self._backlog.moved_at, self._fleet.joined_at) > self._made_at
        return min(self.plan.review_at, self._made_at + _PAUSE if has_moved else math.inf)

    def refresh(self, now: float) -> None:
        """When work arrives, when the plan asks for it, and soon after tasks end."""
        if self._backlog.submitted_at <= self._made_at and now < self.review_at:
            return
        queue = self._backlog.queue()
        self.plan = make_plan(queue, self._outlook(now), now) if _has_flexible(queue) else Plan()
        self._made_at = now

    def _outlook(self, now: float) -> Outlook:
        running = defaultdict(list)
        for each in self._backlog.under_way:
            told = Running(each.task.group, 1, min(each.started, now), each.speed, [each.allocation.id])
            running[each.allocation.site_id].append(told)
        sites = []
        for site in self._fleet.known.values():
            waits = [
                offer.estimate.wait.seconds for offer in site.offers.values() if offer.estimate and offer.estimate.wait
            ]
            forecast = self._weather[site.spec.name].forecast(now)
            pilots = [each.session for each in self._fleet.pilots.values() if each.session.site_id == site.id]
            sites.append(
                SiteOutlook(site.spec, site.offers, forecast, running[site.id], pilots, max(waits, default=0.0))
            )
        first, end = (
            bisect(self._bundles, at, key=lambda each: each.submitted) for at in (now - REMEMBERED_SECONDS, now)
        )
        recent = [
            Demand(group, len(times)) for each in self._bundles[first:end] for group, times in each.runtimes.items()
        ]
        return Outlook(sites, recent=recent, remembered=REMEMBERED_SECONDS)


def _has_flexible(queue: Queue) -> bool:
    return any(demand.ready and demand.group.needs.optimize for demand in queue.demands)
