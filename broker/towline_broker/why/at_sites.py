"""Words for what keeps a site from bringing pilots for tasks that fit it."""

import math

from towline_broker.scheduling.demand import Demand
from towline_broker.scheduling.matching import Place
from towline_broker.sites.describing import outage_of
from towline_broker.sites.provisioner import cheaper_sites, spread_after
from towline_broker.sites.situation import TRIAL_ALLOCATIONS, Situation, cost, is_ahead
from towline_broker.why.by_history import passed_over
from towline_broker.why.reason import Reason
from towline_core.site import Shape
from towline_core.wording import counted, listed, moment
from towline_wire.units import format_duration


def at_site(demand: Demand, here: Situation, others: list[Situation]) -> Reason:
    name, count, spec = here.site.spec.name, demand.ready, here.site.spec
    for find in (_closed, _set_back, _not_worth_it, _queued, _ruled_out):
        if reason := find(demand, here):
            return reason
    if here.is_at_cap:
        return Reason("cap", count, f"site {name} is at its cap, max_allocations = {spec.max_allocations}")
    if cheaper := sorted(other.site.spec.name for other in cheaper_sites(here, others, demand)):
        patience = format_duration(spread_after(spec))
        return Reason("paid", count, f"site {name} costs money, so {listed(cheaper)} may first try for {patience}")
    return Reason(
        "provisioning", count, f"site {name} is asked for more if the pilots at hand will not finish them soon"
    )


def _closed(demand: Demand, here: Situation) -> Reason | None:
    site, name = here.site, here.site.spec.name
    if site.mode != "active":
        until = f" by {moment(site.drain_by, here.now)}" if site.drain_by and site.drain_by > here.now else ""
        state = "is paused" if site.mode == "paused" else f"is being drained{until}" if here.current else "is drained"
        return Reason("site_closed", demand.ready, f"site {name} {state}", f"`towline site resume {name}` opens it.")
    if outage := outage_of(here):
        state = "is paused" if here.health.needs_login else "does not answer"
        return Reason("site_error", demand.ready, f"site {name} {state}: {outage}")
    return None


def _set_back(demand: Demand, here: Situation) -> Reason | None:
    name, setback = here.site.spec.name, here.setback(demand.group.owner)
    pause = math.ceil(setback.retry_at - here.now)
    if setback.full and pause > 0:
        return Reason("cap", demand.ready, f"site {name} is full: {setback.full}")
    if not setback.failures and pause <= 0:
        return None
    return Reason(
        "site_error",
        demand.ready,
        f"site {name} is failing: {setback.error}",
        None if here.site.spec.run_as else "If the site file is at fault, correct it, and repeat `site add` or `run`.",
        [f"The next try is in {format_duration(pause)}."] if pause > 0 else [],
        stuck=not here.site.proven and setback.failures >= TRIAL_ALLOCATIONS,
    )


def _not_worth_it(demand: Demand, here: Situation) -> Reason | None:
    shapes = here.fitting(demand)
    if any(here.is_worth_a_try(shape, demand) for shape in shapes):
        return None
    places = (Place(offer=here.site.offers[shape]) for shape in shapes)
    return passed_over(demand, f"site {here.site.spec.name} is", places, here.now)


def _queued(demand: Demand, here: Situation) -> Reason | None:
    name, pending = here.site.spec.name, here.untried(demand.group.owner)
    if not pending:
        return None
    shapes = [Shape.from_dict(each.shape) for each in pending]
    ahead = min(((s.reservation_start or 0.0, s.reservation) for s in shapes if is_ahead(s, here.now)), default=None)
    booked = (
        f"queued for reservation {ahead[1]} at site {name}, which starts at {moment(ahead[0], here.now)}"
        if ahead
        else ""
    )
    usual = [each for each, shape in zip(pending, shapes, strict=True) if not is_ahead(shape, here.now)]
    booked = f"{counted(len(pending) - len(usual), 'allocation')} {booked}"
    if not usual:
        return Reason("reservation", demand.ready, booked)
    said = sorted({each.reason for each in usual if each.reason and each.state != "running"})
    where = "waiting in the queue of" if any(each.state != "running" for each in usual) else "starting at"
    message = f"{counted(len(usual), 'allocation')} {where} site {name}"
    message += f", which says: {listed(said, 3)}" if said else ""
    return Reason("batch_queue", demand.ready, message, details=[f"Also: {booked}"] if ahead else [])


def _ruled_out(demand: Demand, here: Situation) -> Reason | None:
    spec = here.site.spec
    if here.obtainable(demand):
        return None
    if any(here.has_time(shape, demand) for shape in here.fitting(demand)):
        message = f"site {spec.name} has spent or set aside {here.spent:.2f} of its max_spend, {spec.max_spend:g}"
        least = min(cost(shape.price, shape.nodes, shape.walltime) for shape in here.fitting(demand))
        fix = "Raise max_spend, and repeat `site add` or `run`."
        return Reason(
            "spending",
            demand.ready,
            f"{message}, and another allocation may cost {least:.2f}",
            fix,
            stuck=not here.current,
        )
    last = max(here.fitting(demand), key=lambda shape: shape.reservation_end or 0.0)
    end = moment(last.reservation_end or 0.0, here.now)
    message = f"reservation {last.reservation} at site {spec.name} has too little time left: its end is {end}"
    return Reason("reservation", demand.ready, message, "Add another shape.", stuck=not here.current)
