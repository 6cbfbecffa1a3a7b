"""A task runs only on the sites and pilots of its owner, of an admin, or of a provider whom its owner accepts."""

from typing import Any

import sqlalchemy as sa

from towline_broker.accounts import audit
from towline_broker.accounts.callers import Caller, find_user
from towline_broker.broker import Broker
from towline_broker.pilots.membership import refresh_offers, remove_pilot
from towline_broker.pilots.unaccepted import recall_unaccepted
from towline_broker.scheduling.offers import Terms
from towline_broker.store.tables import consents, users
from towline_broker.store.writer import Tx
from towline_core.errors import InputError


def accept(tx: Tx, broker: Broker, caller: Caller, name: str) -> None:
    provider = _provider(tx, caller, name)
    if not tx.db.execute(consents.select().where(*_is_consent(caller.user_id, provider.id))).first():
        audit.record(tx, caller, "consent accept", name, about=provider.id)
        given = {"token_id": caller.token_id, "given": tx.now}
        tx.db.execute(consents.insert().values(user_id=caller.user_id, provider_id=provider.id, **given))
        refresh_offers(tx, broker, provider.id)


def withdraw(tx: Tx, broker: Broker, caller: Caller, name: str) -> None:
    provider = _provider(tx, caller, name)
    if tx.db.execute(consents.delete().where(*_is_consent(caller.user_id, provider.id))).rowcount:
        audit.record(tx, caller, "consent withdraw", name, about=provider.id)
        enforce(tx, broker, provider.id)
    elif provider.admin:
        fix = "`sites` in a submit file keeps a bundle to the sites that it names."
        raise InputError(f"{name} is an admin, whose sites and pilots need no consent", fix=fix)


def enforce(tx: Tx, broker: Broker, provider_id: int) -> None:
    """Take back the tasks that this provider's pilots may no longer have."""
    refresh_offers(tx, broker, provider_id)
    for session in list(broker.pool.sessions.values()):
        # A pilot that is no longer trusted should not get to keep tasks by never confirming that they have stopped.
        # If it holds others too, removing it would cost those their attempts.
        if recall_unaccepted(tx, broker, session) == len(session.groups) > 0:
            remove_pilot(tx, broker, session, "is no longer accepted")


def list_providers(tx: Tx, broker: Broker, caller: Caller) -> list[dict[str, Any]]:
    """Those whom the caller has accepted, and the others whose sites or pilots are willing to serve the caller."""

    def is_willing(terms: Terms) -> bool:
        return terms.provider != caller.name and terms.bundles is None and terms.names(caller.name)

    query = sa.select(users.c.name).join(consents, consents.c.provider_id == users.c.id)
    accepted = set(tx.db.scalars(query.where(consents.c.user_id == caller.user_id)))
    sites = [site for site in broker.sites.all(tx).values() if is_willing(site.terms)]
    pilots = [session.offer.terms for session in broker.pool.sessions.values() if is_willing(session.offer.terms)]
    offered = [*(site.terms for site in sites), *pilots]
    admins = {terms.provider for terms in offered if terms.accepted_by is None}
    return [
        {
            "provider": name,
            "state": "accepted" if name in accepted else "admin" if name in admins else "offered",
            "sites": sorted(site.spec.name for site in sites if site.owner == name),
            "pilots": sum(terms.provider == name for terms in pilots),
        }
        for name in sorted(accepted | {terms.provider for terms in offered})
    ]


def _provider(tx: Tx, caller: Caller, name: str) -> sa.Row[Any]:
    if name == caller.name:
        raise InputError("your own sites and pilots need no consent", fix="Name the user whose they are.")
    return find_user(tx, name)


def _is_consent(user_id: int, provider_id: int) -> tuple[sa.ColumnElement[bool], ...]:
    return consents.c.user_id == user_id, consents.c.provider_id == provider_id
