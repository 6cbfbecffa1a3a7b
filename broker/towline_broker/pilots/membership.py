"""Pilots join, hold a lease, and leave or are lost."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from towline_broker.accounts import Caller, ForbiddenError
from towline_broker.accounts.issuing import issue_for
from towline_broker.accounts.providers import provided_by
from towline_broker.accounts.retirement import PILOT_GRACE, retire_pilot_token
from towline_broker.broker import Broker
from towline_broker.duplicates import copies
from towline_broker.lifetimes.records import note_death
from towline_broker.monitoring import logbook
from towline_broker.pilots.losses import has_died, take_all_back
from towline_broker.pilots.seats import book_seats
from towline_broker.pilots.unaccepted import recall_unaccepted
from towline_broker.scheduling.demand import PREFETCH_SECONDS
from towline_broker.scheduling.offers import NO_SITE, Offer, Terms, pilot_offer
from towline_broker.scheduling.pool import Session
from towline_broker.sites.registry import KnownSite, shape_key
from towline_broker.sites.setbacks import note_joined
from towline_broker.store.prepared import Among, Prepared
from towline_broker.store.tables import IS_LENT, Loan, allocations, pilots, sites, tasks, tokens
from towline_broker.store.writer import Tx
from towline_core.errors import InputError
from towline_core.lifecycle import State
from towline_core.site import Shape
from towline_wire.resources import Resources
from towline_wire.sync import GrantId, PilotDescription
from towline_wire.text import one_line

HELD_BY_PILOT = (tasks.c.pilot_id == sa.bindparam("pilot"), IS_LENT)

_is_lasting = (tasks.c.state == State.RUNNING.value) & (tasks.c.since < sa.bindparam("before"))
_HOLDINGS = Prepared(
    sa.select(*tasks.c["pilot_id", "group_id"], sa.func.count(), sa.func.count(sa.case((_is_lasting, 1))))
    .add_columns(sa.func.max(tasks.c.loan))
    .where(Among(tasks.c.pilot_id, "pilots"), IS_LENT)
    .group_by(*tasks.c["pilot_id", "group_id"])
    .order_by(*tasks.c["pilot_id", "group_id"])
)
_STARTS = Prepared(
    sa.select(tasks.c.since).where(
        *HELD_BY_PILOT, tasks.c.group_id == sa.bindparam("group"), tasks.c.state == State.RUNNING.value
    )
)
_PILOTS = pilots.select().where(Among(pilots.c.id, "pilots")).order_by(pilots.c.id)
_TOKEN = sa.select(*tokens.c["terms", "user_id", "bundle_id", "allocation_id"]).where(tokens.c.id == sa.bindparam("id"))
_ALLOCATION = allocations.select().where(allocations.c.id == sa.bindparam("id"))
_REVOKED = sa.select(*tasks.c["bundle_id", "idx", "grants"]).where(*HELD_BY_PILOT, tasks.c.loan == Loan.REVOKED.value)


def issue_pilot_token(tx: Tx, caller: Caller, users: list[str], trusted: bool, bundle: int | None = None) -> str:
    terms = {"users": users or (None if trusted else [caller.name]), "trusted": trusted}
    return issue_for(tx, caller, "pilot", caller.user_id, terms=terms, bundle_id=bundle, expires=tx.now + PILOT_GRACE)[
        1
    ]


def revoke_pilot_tokens(tx: Tx, broker: Broker, condition: sa.ColumnElement[bool], why: str) -> None:
    """Their pilots are known to be gone, so their tasks need not wait out a lease."""
    revoked = set(tx.db.scalars(sa.select(tokens.c.id).where(condition)))
    tx.db.execute(tokens.delete().where(condition))
    for session in [session for session in broker.pool.sessions.values() if session.token_id in revoked]:
        remove_pilot(tx, broker, session, why)


def join(
    tx: Tx, broker: Broker, caller: Caller, name: str, description: PilotDescription, time_left: float | None
) -> int:
    """Record a new pilot, and give its id."""
    if len(description["resources"]) < len(Resources._fields) or description["resources"][0] < 1:
        raise InputError("a pilot must offer at least one CPU")
    description["resources"] = description["resources"][: len(Resources._fields)]
    pilot_offer(description, Terms(None), None, None)  # refuses malformed expressions
    allocation_id = tx.db.execute(_TOKEN, {"id": caller.token_id}).one().allocation_id
    return tx.insert(
        pilots,
        name=name,
        token_id=caller.token_id,
        owner_id=caller.user_id,
        allocation_id=allocation_id,
        site=_note_arrival(tx, broker, allocation_id, description) if allocation_id else NO_SITE,
        host=one_line(description["host"])[:255],
        account=one_line(description["account"])[:255],
        job_id=one_line(description.get("job_id") or "")[:255] or None,
        joined=tx.now,
        first_time_left=time_left,
        description=description,
    )


def open_session(tx: Tx, broker: Broker, pilot_id: int) -> Session:
    session = add_session(tx, broker, tx.db.execute(_PILOTS, {"pilots": [pilot_id]}).one())
    logbook.pilot_joined(tx, session)
    return session


def add_session(tx: Tx, broker: Broker, row: sa.Row[Any]) -> Session:
    first_time_left = math.inf if row.first_time_left is None else row.first_time_left
    session = Session(
        *(row.id, row.name, row.token_id, row.owner_id, row.host),
        offer=offer_of(tx, broker, row),
        allocation_id=row.allocation_id,
        first_time_left=first_time_left,
        deadline=row.joined + first_time_left,
        bound_to=row.bound_to,
        addresses=row.description.get("addresses", []),
    )
    if row.allocation_id:
        allocation = _allocation(tx, row.allocation_id)
        session.site_id, session.dismissed = allocation.site_id, bool(allocation.unwanted or allocation.ended)
        session.relayed = broker.sites.all(tx)[allocation.site_id].may_relay
    session.ends_at = broker.pool.clock + session.deadline - tx.now
    broker.pool.add(session)
    return session


def restore_sessions(tx: Tx, broker: Broker) -> None:
    """Every pilot that has not left, and that we do not know of, gets a whole lease to report back."""
    broker.rolled_back = False
    present = set(tx.db.scalars(sa.select(pilots.c.id).where(pilots.c.left.is_(None))))
    rows = tx.db.execute(_PILOTS, {"pilots": sorted(present - broker.pool.sessions.keys())}).all()
    restored = [add_session(tx, broker, row) for row in rows]
    read_holdings(tx, broker, restored)
    holders = {copy.holder_id for copy in copies.all_open(tx)}
    for session in restored:
        broker.pool.book(session, dict(session.held), None)
        if session.id in holders:
            book_seats(tx, broker, session)


def refresh_offers(tx: Tx, broker: Broker, provider_id: int | None = None) -> None:
    """After a site has changed, or else who accepts this provider, the pilots serve on the new terms."""
    broker.sites.forget()
    broker.news.tell("offers", provider_id)
    is_affected: sa.ColumnElement[bool] = pilots.c.allocation_id.is_not(None)
    if provider_id is not None:
        at_their_site = (allocations.c.id == pilots.c.allocation_id, sites.c.id == allocations.c.site_id)
        is_affected = (pilots.c.owner_id == provider_id) | sa.exists().where(
            *at_their_site, sites.c.owner_id == provider_id
        )
    for row in tx.db.execute(pilots.select().where(pilots.c.left.is_(None), is_affected)).all():
        if session := broker.pool.sessions.get(row.id):
            session.offer = offer_of(tx, broker, row)
    broker.signal(tx, broker.sites_changed, broker.work_appeared)


def offer_of(tx: Tx, broker: Broker, pilot: sa.Row[Any]) -> Offer:
    if pilot.allocation_id:
        allocation = _allocation(tx, pilot.allocation_id)
        site = broker.sites.all(tx)[allocation.site_id]
        terms, nodes = terms_of(site, allocation), allocation.shape["nodes"]
        offer = pilot_offer(pilot.description, terms, site.spec, allocation.walltime, nodes)
        offer.estimate = broker.sites.estimates.get(site.id, {}).get(Shape.from_dict(allocation.shape))
        return offer
    token = tx.db.execute(_TOKEN, {"id": pilot.token_id}).one()
    users = token.terms["users"]
    bundles = frozenset({token.bundle_id}) if token.bundle_id else None
    terms = Terms(None if users is None else frozenset(users), token.terms["trusted"], bundles)
    return pilot_offer(pilot.description, provided_by(tx, token.user_id, terms), None, pilot.description["walltime"])


def terms_of(site: KnownSite, allocation: sa.Row[Any]) -> Terms:
    terms = replace(site.terms, closes_at=-math.inf) if allocation.retiring else site.terms
    if allocation.user is None:
        return terms
    own = frozenset({allocation.user})
    return replace(terms, users=own if terms.users is None else own & terms.users)


def read_holdings(tx: Tx, broker: Broker, sessions: Collection[Session]) -> dict[Session, list[GrantId]]:
    """Bring the sessions up to date with the store, and give the grants that their pilots must stop."""
    by_id, stopping = {session.id: session for session in sessions}, set()
    rows = _HOLDINGS.rows(tx, pilots=list(by_id), before=tx.now - 2 * PREFETCH_SECONDS)
    for session in sessions:
        session.held, session.lasting, session.started = {}, {}, {}
    for pilot_id, group_id, count, lasting, loan in rows:
        session, group = by_id[pilot_id], broker.catalog.group(tx, group_id)
        session.held[group], session.lasting[group] = count, lasting
        if group.needs.own_inputs:
            session.started[group] = [since for (since,) in _STARTS.rows(tx, pilot=pilot_id, group=group_id)]
        if loan == Loan.REVOKED:
            stopping.add(session)
    for session in sessions:
        if session.offer.nodes > 1 or session.seats:
            book_seats(tx, broker, session)
        # A pilot that comes back after its lease takes up its tasks again, and may no longer be accepted.
        if recall_unaccepted(tx, broker, session):
            stopping.add(session)
    return {session: [tuple(row) for row in tx.db.execute(_REVOKED, {"pilot": session.id})] for session in stopping}


def remove_pilot(tx: Tx, broker: Broker, session: Session, why: str, *, is_evicted: bool = False) -> None:
    """Queue its tasks again. Should it come back before others take them, they are still its own."""
    logbook.pilot_gone(tx, session, why, is_lost=has_died(session, why))
    with broker.ledger(tx) as ledger:
        take_all_back(ledger, broker, session, why)
    tx.update(pilots, session.id, left=tx.now)
    if is_evicted or has_died(session, why):
        note_death(tx, session, broker.pool.clock - session.heard_at)
    if not session.allocation_id:
        retire_pilot_token(tx, session.token_id, session.id, is_silent=why == "stopped answering")
    broker.wake(tx, [session.id, *(peer.id for peer in broker.pool.peers(session) if peer.told_to_stay)])
    broker.pool.remove(session)
    broker.signal(tx, broker.work_appeared)


def _note_arrival(tx: Tx, broker: Broker, allocation_id: int, description: PilotDescription) -> str:
    """A pilot proves its site, and shows what the site's nodes are like. Gives the site's name."""
    allocation = _allocation(tx, allocation_id)
    if allocation.ended:
        raise ForbiddenError("this token's allocation has ended")
    site = tx.db.execute(sites.select().where(sites.c.id == allocation.site_id)).one()
    tx.update(allocations, allocation_id, pilots=allocation.pilots + 1)
    if allocation.is_test and not allocation.unwanted:
        tx.update(allocations, allocation_id, unwanted=tx.now)
    seen = site.seen | {shape_key(Shape.from_dict(allocation.shape)): description}
    tx.update(sites, site.id, seen=seen)
    note_joined(tx, allocation)
    broker.sites.forget()
    broker.signal(tx, broker.sites_changed)
    return str(site.name)


def _allocation(tx: Tx, allocation_id: int) -> sa.Row[Any]:
    return tx.db.execute(_ALLOCATION, {"id": allocation_id}).one()
