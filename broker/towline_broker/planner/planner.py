"""Make a plan for the flexible groups of a queue."""

from towline_broker.planner.outlook import Outlook
from towline_broker.scheduling.demand import Demand, Queue
from towline_broker.scheduling.matching import obstacle
from towline_broker.scheduling.plan import Plan, Timing, Wait


def make_plan(queue: Queue, outlook: Outlook, now: float) -> Plan:
    """Changes nothing. `queue.follow` puts the plan into effect."""
    timings = {demand.group.id: timing for demand in queue.demands if (timing := _timing(demand, outlook, now))}
    return Plan(timings, review_at=min((each.wait.until for each in timings.values() if each.wait), default=now + 300))


def _timing(demand: Demand, outlook: Outlook, now: float) -> Timing | None:
    needs, runtime = demand.group.needs, demand.runtime or 0.0
    if not (needs.optimize and needs.finish_by and demand.ready):
        return None
    latest = (demand.group.submitted + needs.finish_by) / 2 - runtime
    windows = [
        (site.forecast.mean(start, start + runtime).carbon, start, site.spec.name)
        for site in outlook.sites
        if site.forecast and site.forecast.covers(now)
        if any(not obstacle(demand, offer, now) for offer in site.offers.values())
        for start, _, _ in site.forecast.spans(now, latest)
    ]
    if not windows:
        return None
    (best, until, name), at_once = min(windows), min(carbon for carbon, start, _ in windows if start == now)
    if best > 0.95 * at_once or until == now:
        return None
    wait = Wait(until, name, "carbon", at_once, best, until)
    return Timing(demand.ready, {site: None for _, _, site in windows}, latest, wait)
