"""Add and list sites, and lend them and a local pilot to one run."""

from collections import Counter
from typing import Any

from towline_broker.accounts import Caller
from towline_broker.broker import Broker
from towline_broker.pilots.membership import issue_pilot_token, refresh_offers, revoke_pilot_tokens
from towline_broker.sites.allocations import dismiss_idle, open_allocations
from towline_broker.store.tables import site_bundles, sites, tokens
from towline_broker.store.writer import Tx
from towline_core.errors import NotFoundError
from towline_core.site import SiteSpec


def save_site(tx: Tx, broker: Broker, caller: Caller, spec: SiteSpec, *, standing: bool) -> None:
    """Adding a site again updates it, and forgets its failures and what its nodes were like."""
    fresh = {"spec": spec.to_dict(), "seen": {}, "failures": 0, "idle_starts": 0, "retry_at": 0.0, "last_error": None}
    existing = tx.db.execute(sites.select().where(sites.c.name == spec.name)).first()
    if existing:
        tx.update(sites, existing.id, owner_id=caller.user_id, standing=standing or existing.standing, **fresh)
    else:
        tx.insert(sites, name=spec.name, owner_id=caller.user_id, standing=standing, **fresh)
    refresh_offers(tx, broker)


def list_sites(tx: Tx, broker: Broker, caller: Caller) -> list[dict[str, Any]]:
    errors = {row.id: row.outage or row.last_error for row in tx.db.execute(sites.select())}
    listing = []
    for site in broker.sites.all(tx).values():
        current = open_allocations(tx, site.id)
        serves_caller = site.terms.users is None or caller.name in site.terms.users
        if (site.in_use or current) and (caller.admin or serves_caller):
            listing.append(
                {
                    "name": site.spec.name,
                    "kind": site.spec.kind,
                    "shapes": [shape.describe() for shape in site.spec.shapes],
                    "max_allocations": site.spec.max_allocations,
                    "allocations": dict(Counter("ending" if each.unwanted else each.state for each in current)),
                    "pilots": sum(session.offer.site == site.spec.name for session in broker.pool.sessions.values()),
                    "last_error": errors[site.id],
                }
            )
    return listing


def begin_run(tx: Tx, broker: Broker, caller: Caller, bundle_id: int, site_names: list[str]) -> str:
    """Gives a token for a pilot that serves this bundle alone. An earlier run's pilot is known to be gone."""
    own = {site.spec.name: site.id for site in broker.sites.all(tx).values() if site.owner_id == caller.user_id}
    if unknown := set(site_names) - own.keys():
        raise NotFoundError(f"you have no site {min(unknown)}")
    revoke_pilot_tokens(tx, broker, tokens.c.bundle_id == bundle_id, "ended with its run")
    tx.db.execute(site_bundles.delete().where(site_bundles.c.bundle_id == bundle_id))
    for name in set(site_names):
        tx.db.execute(site_bundles.insert().values(site_id=own[name], bundle_id=bundle_id))
    refresh_offers(tx, broker)
    return issue_pilot_token(tx, caller, [], False, bundle_id)


def end_run(tx: Tx, broker: Broker, caller: Caller, bundle_id: int) -> None:
    revoke_pilot_tokens(tx, broker, tokens.c.bundle_id == bundle_id, "ended with its run")
    tx.db.execute(site_bundles.delete().where(site_bundles.c.bundle_id == bundle_id))
    refresh_offers(tx, broker)
    dismiss_idle(tx, broker, {site.id for site in broker.sites.all(tx).values() if site.owner_id == caller.user_id})
