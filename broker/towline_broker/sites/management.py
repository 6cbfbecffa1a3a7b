"""Add and list sites, and lend them and a local pilot to one run."""

from collections import Counter
from typing import Any

from towline_broker.accounts import Caller
from towline_broker.broker import Broker
from towline_broker.pilots.membership import issue_pilot_token, refresh_offers, revoke_pilot_tokens
from towline_broker.sites.allocations import dismiss_after_run, open_allocations
from towline_broker.store.tables import site_bundles, sites, tokens
from towline_broker.store.writer import Tx
from towline_broker.tasks.control import set_paused
from towline_broker.tasks.listing import state_counts
from towline_core.errors import NotFoundError
from towline_core.lifecycle import ACTIVE_LABELS
from towline_core.site import SiteSpec


def save_site(tx: Tx, broker: Broker, caller: Caller, spec: SiteSpec, *, standing: bool) -> int:
    """Gives its id. Adding a site again forgets its failures, and what its nodes were like.

    A standing site is known by its name. A run's is known by its whole file, so that it changes nobody else's.
    """
    namesakes = [site for site in broker.sites.all(tx).values() if site.spec.name == spec.name]
    if standing:
        same = [site for site in namesakes if site.standing] or [site for site in namesakes if site.spec == spec]
    else:
        same = [site for site in namesakes if site.spec == spec and site.owner_id == caller.user_id]
    fresh = {"spec": spec.to_dict(), "seen": {}, "failures": 0, "idle_starts": 0, "retry_at": 0.0, "last_error": None}
    if same:
        site_id = same[0].id
        tx.update(sites, site_id, owner_id=caller.user_id, standing=standing or same[0].standing, outage=None, **fresh)
    else:
        site_id = tx.insert(sites, name=spec.name, owner_id=caller.user_id, standing=standing, **fresh)
    refresh_offers(tx, broker)
    return site_id


def list_sites(tx: Tx, broker: Broker, caller: Caller) -> list[dict[str, Any]]:
    errors = {row.id: row.outage or row.last_error for row in tx.db.execute(sites.select())}
    pilots = Counter(session.allocation_id for session in broker.pool.sessions.values())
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
                    "pilots": sum(pilots[each.id] for each in current),
                    "last_error": errors[site.id],
                }
            )
    return listing


def begin_run(tx: Tx, broker: Broker, caller: Caller, bundle_id: int, site_ids: list[int]) -> str:
    """Gives a token for a pilot that serves this bundle alone. An earlier run's pilot is known to be gone."""
    if unknown := set(site_ids) - _own_sites(tx, broker, caller):
        raise NotFoundError(f"you have no site {min(unknown)}")
    _dismiss_crew(tx, broker, bundle_id)
    for site_id in set(site_ids):
        tx.db.execute(site_bundles.insert().values(site_id=site_id, bundle_id=bundle_id))
    set_paused(tx, broker, bundle_id, False)
    refresh_offers(tx, broker)
    return issue_pilot_token(tx, caller, [], False, bundle_id)


def end_run(tx: Tx, broker: Broker, caller: Caller, bundle_id: int) -> None:
    set_paused(tx, broker, bundle_id, bool(state_counts(tx, bundle_id).keys() & ACTIVE_LABELS))
    _dismiss_crew(tx, broker, bundle_id)
    refresh_offers(tx, broker)
    dismiss_after_run(tx, broker, _own_sites(tx, broker, caller), bundle_id)


def _dismiss_crew(tx: Tx, broker: Broker, bundle_id: int) -> None:
    """Part the bundle from its run's local pilot and sites."""
    revoke_pilot_tokens(tx, broker, tokens.c.bundle_id == bundle_id, "ended with its run")
    tx.db.execute(site_bundles.delete().where(site_bundles.c.bundle_id == bundle_id))


def _own_sites(tx: Tx, broker: Broker, caller: Caller) -> set[int]:
    return {site.id for site in broker.sites.all(tx).values() if site.owner_id == caller.user_id}
