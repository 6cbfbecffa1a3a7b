"""Revoke tokens at once, with all that was made with them: other tokens, pilots, agents and allocations."""

import math
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from towline_broker.accounts import audit, consent
from towline_broker.accounts.callers import Caller, end_tokens, find_self_or_anyone
from towline_broker.accounts.issuing import find_token
from towline_broker.accounts.lineage import with_forerunners, with_offspring
from towline_broker.broker import Broker
from towline_broker.pilots.membership import remove_pilot
from towline_broker.sites import allocations, management
from towline_broker.sites.channels import absent_agent
from towline_broker.sites.situation import open_allocations
from towline_broker.store.tables import consents, sites, tokens, users
from towline_broker.store.writer import Tx, slices
from towline_core.errors import InputError

_c = tokens.c


@dataclass
class Revocation:
    tokens: list[int] = field(default_factory=list)
    pilots: int = 0
    agents: list[int] = field(default_factory=list)  # the ids of their sites
    # Only for a stolen token:
    removed_sites: list[str] = field(default_factory=list)
    withdrawn: list[str] = field(default_factory=list)
    held_bundles: list[int] = field(default_factory=list)  # the caller has yet to hold them


def revoke_token(tx: Tx, broker: Broker, caller: Caller, token_id: int, stolen_for: float | None = None) -> Revocation:
    """`stolen_for` is for how many seconds a thief may have had it. The caller's own token goes only if it is named."""
    token = find_token(tx, caller, token_id)
    if token.is_brokers and token.revoked is None:
        fix = f"Use `towline token rotate` in the broker's TOWLINE_HOME. Revoking {token.id} then ends what it made."
        raise InputError(f"token {token.id} is the broker's own login, which cannot be revoked", fix=fix)
    audit.record(tx, caller, "token revoke", token.id, about=token.user_id, stolen_for=stolen_for)
    return _revoke(tx, broker, caller, with_forerunners(tx, token), {caller.token_id} - {token.id}, stolen_for)


def revoke_all(tx: Tx, broker: Broker, caller: Caller, user: str, stolen_for: float | None = None) -> Revocation:
    """All but the caller's own token, and the broker's."""
    user_id = find_self_or_anyone(tx, caller, user).id
    audit.record(tx, caller, "token revoke", "all", about=user_id, stolen_for=stolen_for)
    everything = list(tx.db.execute(tokens.select().where(_c.user_id == user_id)))
    return _revoke(tx, broker, caller, everything, {caller.token_id}, stolen_for)


def cut_off(tx: Tx, broker: Broker, chosen: list[sa.Row[Any]], how: str) -> Revocation:
    """End these tokens, and what is running under them. `how` completes "this token ..."."""
    live = {token.id: token for token in chosen if token.revoked is None}
    agents = {token.site_id for token in live.values() if token.role == "site"}
    doomed = {token.allocation_id for token in live.values() if token.allocation_id}
    # An agent sees the token of each allocation that it submits, and takes over those of the agents before it.
    current = [each for each in open_allocations(tx) if each.id in doomed or each.site_id in agents]
    for some in slices(each.id for each in current):
        live |= {token.id: token for token in tx.db.execute(tokens.select().where(_c.allocation_id.in_(some)))}
    for some in slices(live):
        end_tokens(tx, _c.id.in_(some), how)
    sessions = [session for session in broker.pool.sessions.values() if session.token_id in live]
    for session in sessions:
        remove_pilot(tx, broker, session, "had its token revoked")
    for allocation in current:
        if allocation.site_id in agents:
            allocations.close(tx, broker, allocation)  # nobody is left to cancel it, but its pilots are turned away
        else:
            allocations.dismiss(tx, broker, allocation)
    for site_id in agents:
        allocations.record_outage(tx, site_id, absent_agent(broker.sites.all(tx)[site_id].spec.name))
    broker.signal(tx, broker.sites_changed, broker.tasks_changed)
    return Revocation(sorted(live), len(sessions), sorted(agents))


def _revoke(
    tx: Tx, broker: Broker, caller: Caller, roots: list[sa.Row[Any]], spared: set[int], stolen_for: float | None
) -> Revocation:
    since = math.inf if stolen_for is None else tx.now - stolen_for
    spared |= set(tx.db.scalars(sa.select(_c.id).where(_c.is_brokers, _c.revoked.is_(None))))
    family = with_offspring(tx, roots, spared, since)
    done = cut_off(tx, broker, list(family.values()), f"was revoked by {caller.name}")
    if stolen_for is not None:
        done.removed_sites = _remove_sites(tx, broker, set(family), since)
        done.withdrawn = _withdraw_consent(tx, broker, set(family), since)
        by_users = (token.id for token in family.values() if token.role == "user")
        done.held_bundles = sorted({int(n) for each in by_users for n in audit.subjects(tx, each, "submit", since)})
    return done


def _remove_sites(tx: Tx, broker: Broker, family: set[int], since: float) -> list[str]:
    """A site's file holds commands, so one that a thief has added or changed must not be used again."""
    changed = tx.db.execute(sites.select().where(sites.c.changed >= since, sites.c.mode != "removed")).all()
    tainted = [site for site in changed if site.token_id in family]
    for site in tainted:
        audit.record(tx, None, "site remove", site.name, about=site.owner_id)
        management.remove_site(tx, broker, broker.sites.all(tx)[site.id])
    return [site.name for site in tainted]


def _withdraw_consent(tx: Tx, broker: Broker, family: set[int], since: float) -> list[str]:
    query = sa.select(consents, users.c.name).join(users, users.c.id == consents.c.provider_id)
    tainted = [row for row in tx.db.execute(query.where(consents.c.given >= since)) if row.token_id in family]
    for row in tainted:
        audit.record(tx, None, "consent withdraw", row.name, about=row.user_id)
        tx.db.execute(consents.delete().filter_by(user_id=row.user_id, provider_id=row.provider_id))
        consent.enforce(tx, broker, row.provider_id)
    return [row.name for row in tainted]
