"""Words for what the plan does with flexible tasks, and for a deadline."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.finish.deadline import bound_groups
from towline_broker.finish.estimate import with_finish
from towline_broker.forecasts.describing import unusable
from towline_broker.scheduling.current import current_queue
from towline_broker.scheduling.demand import Demand
from towline_broker.scheduling.matching import obstacle
from towline_broker.sites.registry import KnownSite
from towline_broker.store.writer import Tx
from towline_broker.tasks.listing import status
from towline_broker.why.reason import Reason
from towline_core.wording import listed, moment, time_of
from towline_wire.units import format_duration

_AWAITED = {
    "carbon": "cleaner power",
    "supply": "a share of the renewable supply",
    "room": "room on cleaner power",
}


def kept_back(demand: Demand, now: float) -> Reason | None:
    """For those of its ready tasks that the plan lets start nowhere."""
    if (timing := demand.timing) is None:
        return None
    fix = f"`towline edit {demand.group.bundle} optimize=none` runs them now."
    deadline = f"finish_by is {moment(demand.group.needs.finish_by or 0.0, now)}, and comes first"
    details = [f"{deadline}: they wait until {time_of(timing.lapses)} at the latest."]
    until, site = min(((start.not_before, name) for name, start in timing.starts.items() if start), default=(0.0, ""))
    if until > now:
        details.insert(0, f"That is in {format_duration(until - now)}, so pilots are already being brought there.")
        return Reason("carbon", demand.ready, _message("carbon", site, until), fix, details, until=until)
    if not (count := min(timing.kept, demand.ready)):
        return None
    if (wait := timing.wait) is None:
        return Reason("carbon", count, "the cleanest time and place for them are being worked out", fix)
    then = f"{wait.carbon_then:,.0f} g/kWh then, in {format_duration(max(0.0, wait.until - now))}"
    details.insert(0, f"Carbon intensity is {wait.carbon_now:,.0f} g/kWh now, and {then}.")
    if demand.runtime is None:
        details.append("Their run time is not known, so half of the time is kept in hand; expected_runtime tells it.")
    return Reason("carbon", count, _message(wait.cause, wait.site, wait.until), fix, details, until=wait.until)


def _message(cause: str, site: str, until: float) -> str:
    """A progress line is printed anew whenever this changes, so what counts down is left to the details."""
    return f"waiting for {_AWAITED[cause]} at site {site}, until {time_of(until)}"


def deadline_notes(tx: Tx, broker: Broker, bundle: sa.Row[Any]) -> list[Reason]:
    """What holds for a bundle with a deadline, whether its tasks are queued or running."""
    if not (groups := bound_groups(tx, broker, bundle.id)):
        return []
    flexible = [demand for demand in groups if demand.group.needs.optimize]
    found = [*_at_risk(tx, broker, bundle), *(_of_flexible(tx, broker, flexible) if flexible else ())]
    count = sum(demand.ready + demand.lent for demand in groups)
    return [Reason("note", count, message, fix) for message, fix in found]


def _at_risk(tx: Tx, broker: Broker, bundle: sa.Row[Any]) -> Iterator[tuple[str, str | None]]:
    known = with_finish(tx, broker, status(tx, broker, bundle))
    if not known.get("at_risk"):
        return
    deadline = moment(known["finish_by"], tx.now)
    if known["finish_by"] <= tx.now:
        yield f"finish_by has passed: it was {deadline}. The tasks still run.", None
    else:
        likely = f"it should finish at {time_of(known['finish'])}" if known["finish"] else "its tasks take longer"
        yield f"finish_by is at risk: it is {deadline}, and {likely}.", "More pilots, or a higher priority, may help."


def _of_flexible(tx: Tx, broker: Broker, flexible: list[Demand]) -> Iterator[tuple[str, str | None]]:
    groups = {demand.group for demand in flexible}
    queued = [demand for demand in current_queue(tx, broker).demands if demand.group in groups and demand.ready]
    timings = [demand.timing for demand in queued if demand.timing]
    sites = [site for site in broker.sites.all(tx).values() if site.in_use and _fits(site, flexible, tx.now)]
    troubles = {site.id: unusable(broker.forecasts.of(tx, site.id), tx.now) for site in sites}
    for site in sites:
        if site.spec.forecast and troubles[site.id]:
            name = site.spec.name
            message = f"the forecast of site {name} {troubles[site.id]}, so nothing waits for cleaner power there."
            yield message, f"`towline site show {name}` says more."
    shunned = sorted({name for timing in timings for name, start in timing.starts.items() if start is None})
    chosen = sorted({name for timing in timings for name, start in timing.starts.items() if start})
    slowest = min((start.speed for timing in timings for start in timing.starts.values() if start), default=1.0)
    if not any(site.spec.forecast for site in sites):
        yield "no site that fits has a forecast, so optimize = carbon delays nothing.", None
    elif shunned and chosen:
        yield f"its tasks go to site {listed(chosen)} for now, and not to {listed(shunned)}, to emit less.", None
    elif any(demand.group.id in broker.timetable.plan.pressed for demand in flexible):
        yield "finish_by leaves no time to wait for cleaner power.", None
    elif queued and not timings and not all(troubles.values()):
        yield "no cleaner power is forecast in time for finish_by, so its tasks run when they can.", None
    if slowest < 1:
        yield f"to save energy its GPUs get a lower clock, at which tasks run at {slowest:.0%} of full speed.", None


def _fits(site: KnownSite, demands: list[Demand], now: float) -> bool:
    return any(not obstacle(demand, offer, now) for demand in demands for offer in site.offers.values())
