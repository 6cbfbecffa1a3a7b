"""What `site list` and `site show` report."""

from collections import Counter
from typing import Any

import sqlalchemy as sa

from towline_broker.accounts import Caller
from towline_broker.broker import Broker
from towline_broker.forecasts.describing import describe_forecast
from towline_broker.lifetimes.describing import describe_estimates
from towline_broker.sites.management import visible_sites
from towline_broker.sites.registry import KnownSite
from towline_broker.sites.setbacks import Setback, setback_of
from towline_broker.sites.situation import Situation, situation
from towline_broker.store.tables import sites
from towline_broker.store.writer import Tx
from towline_broker.team import claims
from towline_core.site import Shape


def list_sites(tx: Tx, broker: Broker, caller: Caller) -> list[dict[str, Any]]:
    situations = (situation(tx, site) for site in visible_sites(tx, broker, caller))
    return [_summary(broker, caller, here) for here in situations if here.site.in_use or here.current]


def show_site(tx: Tx, broker: Broker, caller: Caller, site: KnownSite) -> dict[str, Any]:
    here, spec = situation(tx, site), site.spec
    retry_at = _setback(caller, here).retry_at
    is_keeper = caller.admin or site.owner_id == caller.user_id
    return {
        **_summary(broker, caller, here),
        "agent": site.has_agent,
        "driver": claims.describe_holder(tx, f"{claims.SITE}{site.id}") if broker.store.is_shared else "the broker",
        "users": None if site.terms.users is None else sorted(site.terms.users),
        "drain_by": site.drain_by,
        "next_try_in": retry_at - tx.now if retry_at > tx.now else None,
        "spent": here.spent if spec.is_paid else None,
        "max_spend": spec.max_spend,
        "forecast": describe_forecast(tx, broker, site, is_keeper=is_keeper),
        "estimates": describe_estimates(tx, site),
        "jobs": [_job(tx, each) for each in here.current if is_keeper or each.user in (None, caller.name)],
        "sudo_rule": tx.db.scalar(sa.select(sites.c.sudo_rule).where(sites.c.id == site.id)),
        "spec": spec.to_dict() if is_keeper else None,  # its setup may hold secrets
    }


def outage_of(here: Situation) -> str | None:
    site, outage = here.site, here.health.outage
    if not here.health.needs_login:
        return str(outage) if outage else None
    if site.has_agent:
        return f"{outage}\nRenew it by starting `towline site agent` again, on a terminal."
    return f"{outage}\nRenew it with `towline site resume {site.spec.name}`, on the machine that drives it."


def _summary(broker: Broker, caller: Caller, here: Situation) -> dict[str, Any]:
    spec, ids = here.site.spec, {each.id for each in here.current}
    setback = _setback(caller, here)
    return {
        "name": spec.name,
        "kind": spec.kind,
        "owner": here.site.owner,
        "state": _state(here, setback),
        "shapes": [shape.describe() for shape in spec.shapes],
        # Submissions leave such files in place, which is no stranger's to decide.
        "shared_paths": list(spec.shared_paths) if here.site.terms.is_accepted_by(caller.name) else [],
        "max_allocations": spec.max_allocations,
        "allocations": dict(Counter(map(_job_state, here.current))),
        "pilots": sum(session.allocation_id in ids for session in broker.pool.sessions.values()),
        "last_error": here.site.barred or outage_of(here) or setback.error,
    }


def _setback(caller: Caller, here: Situation) -> Setback:
    """An admin sees the latest of anybody's."""
    if not caller.admin:
        return here.setback(caller.name)
    everybodys = (setback_of(here.health, user) for user in here.health.setbacks)
    return max(everybodys, key=lambda setback: (bool(setback.error), setback.retry_at), default=Setback())


def _state(here: Situation, setback: Setback) -> str:
    mode = here.site.mode
    if mode != "active":
        return "drained" if mode == "draining" and not here.current else mode
    if here.site.barred:
        return "disabled"
    if here.health.outage:
        return "paused" if here.health.needs_login else "unreachable"
    is_one_users = here.site.spec.run_as and here.site.proven
    return "failing" if setback.failures and not is_one_users else "active"


def _job_state(allocation: sa.Row[Any]) -> str:
    return "ending" if allocation.unwanted else "submitting" if allocation.state == "wished" else str(allocation.state)


def _job(tx: Tx, allocation: sa.Row[Any]) -> dict[str, Any]:
    return {
        "job": allocation.job_id,
        "tag": allocation.tag,
        "state": _job_state(allocation),
        "reason": allocation.reason,
        "user": allocation.user,
        "age": tx.now - allocation.created,
        "shape": Shape.from_dict(allocation.shape).describe(),
    }
