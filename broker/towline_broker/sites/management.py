"""Add, find, pause, drain and remove sites, and lend them and a local pilot to one run."""

from typing import Any

from towline_broker.accounts import Caller, ForbiddenError, audit
from towline_broker.accounts.callers import confirm, end_tokens
from towline_broker.accounts.issuing import issue_for
from towline_broker.broker import Broker
from towline_broker.pilots.membership import issue_pilot_token, refresh_offers, revoke_pilot_tokens
from towline_broker.sites.allocations import close, dismiss
from towline_broker.sites.planning import dismiss_after_run
from towline_broker.sites.registry import KnownSite
from towline_broker.sites.situation import cost, open_allocations, situation
from towline_broker.store.tables import site_bundles, sites, tokens
from towline_broker.store.writer import Tx
from towline_broker.tasks.control import set_paused
from towline_broker.tasks.counts import state_counts
from towline_core.errors import InputError, NotFoundError, did_you_mean
from towline_core.lifecycle import ACTIVE_LABELS
from towline_core.site import SiteSpec


def save_site(
    tx: Tx,
    broker: Broker,
    caller: Caller,
    spec: SiteSpec,
    *,
    standing: bool,
    has_agent: bool = False,
    sudo_rule: str | None = None,
) -> int:
    """Gives its id. Adding a site again forgets its failures, and what its nodes were like."""
    _check_spending(spec)
    served: dict[str, Any] = {"users": list(spec.users), "share": spec.share, "run_as": spec.run_as}
    audit.record(tx, caller, "site add", spec.name, kind=spec.kind, agent=has_agent, standing=standing, **served)
    fresh: dict[str, Any] = {"spec": spec.to_dict(), "seen": {}, "setbacks": {}, "outage": None, "needs_login": False}
    fresh |= {"owner_id": caller.user_id, "has_agent": has_agent, "sudo_rule": sudo_rule, "changed": tx.now}
    fresh["token_id"] = caller.token_id
    if earlier := _earlier(tx, broker, caller, spec, standing=standing):
        if _place(earlier.spec) != _place(spec) and open_allocations(tx, earlier.id):
            cause = f"site {spec.name} has allocations, which could not be found with another kind, ssh or run_as"
            raise InputError(cause, fix=f"Use `towline site drain {spec.name}` first, or give this one another name.")
        site_id, mode = earlier.id, "active" if earlier.mode == "removed" else earlier.mode
        tx.update(sites, site_id, standing=standing or earlier.standing, mode=mode, **fresh)
        end_tokens(tx, tokens.c.site_id == site_id, "ended when another agent or the broker took over its site")
    else:
        site_id = tx.insert(sites, name=spec.name, standing=standing, **fresh)
    refresh_offers(tx, broker)
    return site_id


def enrol_agent(tx: Tx, broker: Broker, caller: Caller, spec: SiteSpec, sudo_rule: str | None) -> tuple[int, str]:
    """Gives the site's id and the agent's token. Any earlier agent of the site is turned away."""
    site_id = save_site(tx, broker, caller, spec, standing=True, has_agent=True, sudo_rule=sudo_rule)
    token_id, token = issue_for(tx, caller, "site", caller.user_id, site_id=site_id)
    tx.update(sites, site_id, token_id=token_id)
    return site_id, token


def visible_sites(tx: Tx, broker: Broker, caller: Caller) -> list[KnownSite]:
    return [
        site for site in broker.sites.all(tx).values() if _may_steer(caller, site) or site.terms.serves(caller.name)
    ]


def find_site(tx: Tx, broker: Broker, caller: Caller, name: str) -> KnownSite:
    """Of several with one name: one that is in use, then one's own, then the latest. OWNER/NAME tells them apart."""
    visible = [site for site in visible_sites(tx, broker, caller) if site.mode != "removed"]
    named = [site for site in visible if name in (site.spec.name, f"{site.owner}/{site.spec.name}")]
    if not named:
        fix = did_you_mean(name, [site.spec.name for site in visible]) or "`towline site list` shows the sites."
        raise NotFoundError(f"there is no site {name}", fix=fix)
    return max(named, key=lambda site: (site.in_use, site.owner_id == caller.user_id, site.standing, site.changed))


def find_own_site(tx: Tx, broker: Broker, caller: Caller, name: str) -> KnownSite:
    site = find_site(tx, broker, caller, name)
    if not _may_steer(caller, site):
        raise ForbiddenError(f"site {site.spec.name} belongs to {site.owner}", fix="Ask them, or the broker's admin.")
    return site


def set_mode(tx: Tx, broker: Broker, site: KnownSite, mode: str, drain_by: float | None = None) -> None:
    """Becoming active also ends any back-off."""
    anew = {"setbacks": {}, "changed": tx.now} if mode == "active" else {}
    tx.update(sites, site.id, mode=mode, drain_by=drain_by, **anew)
    refresh_offers(tx, broker)


def remove_site(tx: Tx, broker: Broker, site: KnownSite) -> list[str]:
    """Its pilots hand their tasks back. Gives the jobs that cannot be cancelled, as the site does not answer."""
    here = situation(tx, site)
    for allocation in here.current:
        dismiss(tx, broker, allocation)
        if here.health.outage:
            close(tx, broker, allocation)
    tx.db.execute(site_bundles.delete().where(site_bundles.c.site_id == site.id))
    tx.update(sites, site.id, standing=False)
    set_mode(tx, broker, site, "removed")
    return [each.job_id for each in here.current if each.job_id and here.health.outage]


def begin_run(tx: Tx, broker: Broker, caller: Caller, bundle_id: int, site_ids: list[int]) -> str:
    """Gives a token for a pilot that serves this bundle alone. An earlier run's pilot is known to be gone."""
    if unknown := set(site_ids) - _own_sites(tx, broker, caller):
        raise NotFoundError(f"you have no site {min(unknown)}")
    confirm(tx, caller)
    _dismiss_crew(tx, broker, bundle_id, "was killed")
    for site_id in set(site_ids):
        tx.db.execute(site_bundles.insert().values(site_id=site_id, bundle_id=bundle_id))
    set_paused(tx, broker, bundle_id, False)
    refresh_offers(tx, broker)
    return issue_pilot_token(tx, caller, [], False, bundle_id)


def end_run(tx: Tx, broker: Broker, caller: Caller, bundle_id: int) -> None:
    set_paused(tx, broker, bundle_id, bool(state_counts(tx, bundle_id).keys() & ACTIVE_LABELS))
    _dismiss_crew(tx, broker, bundle_id, "ended with its run")
    refresh_offers(tx, broker)
    dismiss_after_run(tx, broker, _own_sites(tx, broker, caller), bundle_id)


def _check_spending(spec: SiteSpec) -> None:
    for shape in spec.shapes:
        most = cost(shape.price, shape.nodes, shape.walltime)
        if spec.max_spend is not None and most > spec.max_spend + 1e-9:
            cause = f"one allocation of {shape.describe()} may cost {most:g}, which is more than max_spend"
            raise InputError(cause, fix="Shorten its walltime, or raise max_spend.")


def _earlier(tx: Tx, broker: Broker, caller: Caller, spec: SiteSpec, *, standing: bool) -> KnownSite | None:
    """A standing site is known by its name. A run's is known by its whole file, so that it changes nobody else's.

    The admins' sites are one set of names, and each other user's are theirs alone.
    """
    namesakes = [site for site in broker.sites.all(tx).values() if site.spec.name == spec.name]
    own = [site for site in namesakes if site.owner_id == caller.user_id]
    identical = [site for site in own if site.spec == spec and not site.has_agent]
    if not standing:
        return next(iter(identical), None)
    common = [site for site in namesakes if caller.admin and not site.has_agent]
    return next(iter([site for site in own + common if site.standing] + identical), None)


def _place(spec: SiteSpec) -> tuple[str | None, ...]:
    return spec.kind, spec.ssh, spec.run_as


def _may_steer(caller: Caller, site: KnownSite) -> bool:
    return caller.admin or site.owner_id == caller.user_id


def _dismiss_crew(tx: Tx, broker: Broker, bundle_id: int, why: str) -> None:
    """Part the bundle from its run's local pilot and sites."""
    revoke_pilot_tokens(tx, broker, tokens.c.bundle_id == bundle_id, why)
    tx.db.execute(site_bundles.delete().where(site_bundles.c.bundle_id == bundle_id))


def _own_sites(tx: Tx, broker: Broker, caller: Caller) -> set[int]:
    return {site.id for site in broker.sites.all(tx).values() if site.owner_id == caller.user_id}
