"""One sync: a pilot reports, renews its lease, and gets grants and orders. All of it is one job in the store."""

import math

import sqlalchemy as sa

from towline_broker.accounts import Caller, ForbiddenError
from towline_broker.broker import Broker
from towline_broker.pilots import health, membership, peeks, withdrawals
from towline_broker.pilots.granting import grant
from towline_broker.pilots.leases import mend_pool
from towline_broker.pilots.reports import take_reports
from towline_broker.scheduling.pool import Session
from towline_broker.store.tables import pilots
from towline_broker.store.writer import Tx
from towline_broker.usage.holdings import note_heard
from towline_core.errors import InputError
from towline_wire.sync import LAST_SYNC, PROTOCOL, SyncReply, SyncRequest

_BY_NAME = sa.select(*pilots.c["id", "token_id", "last_sync", "left"]).where(pilots.c.name == sa.bindparam("pilot"))
_SEND_INVENTORY: SyncReply = {"send_inventory": True}


def sync(tx: Tx, broker: Broker, caller: Caller, request: SyncRequest) -> SyncReply:
    if request["protocol"] != PROTOCOL:
        cause = f"this pilot speaks protocol {request['protocol']}, and the broker speaks {PROTOCOL}"
        raise InputError(cause, fix="Start the pilot from the broker's version of Towline.")
    mend_pool(tx, broker)
    session = _admit(tx, broker, caller, request)
    if session is None:
        return _SEND_INVENTORY
    tx.update(pilots, session.id, last_sync=request["number"], left=None)
    note_heard(tx, session.id, session.dismissed)
    session.heard_at = broker.pool.clock
    if request["ended"]:
        broker.room.admit_results()  # only now, so that a full disk costs no pilot its lease
    time_left = math.inf if request["time_left"] is None else request["time_left"]
    session.deadline, session.ends_at = tx.now + time_left, broker.pool.clock + time_left
    session.relayed = request["relayed"]
    session.resting = request["resting"] or health.why_set_aside(broker.pool, session, tx.now) or broker.room.shortage
    if "cached" in request:
        session.cached = frozenset(request["cached"])
    session.working = request["phase"] == "working" and not (session.dismissed or session.resting)
    with broker.ledger(tx) as ledger:
        stale = take_reports(ledger, broker, session, request)
        withdrawn = withdrawals.settle(ledger, session) if session.withdrawn else []
    revoked = membership.read_holdings(tx, broker, session)
    if request["phase"] == "leaving":
        membership.remove_pilot(tx, broker, session, "was killed" if request["number"] == LAST_SYNC else "left")
    elif not session.working:
        broker.pool.book(session, dict(session.held), None)
    granted = grant(tx, broker, session, set(request["templates"])) if session.working else []
    return {
        "epoch": broker.epoch,
        "lease": broker.lease,
        "site": session.offer.site,
        "grants": granted,
        "stop": stale + revoked,
        "give_back": withdrawn,
        "peeks": peeks.exchange(broker, session, request.get("glimpses", [])),
        "stay": session.offer.nodes > 1 and _keep_together(tx, broker, session),
        "leave": session.dismissed,
    }


def _keep_together(tx: Tx, broker: Broker, session: Session) -> bool:
    """An allocation lasts while any of its pilots works, and one that had left could not be replaced."""
    peers = broker.pool.peers(session)
    session.told_to_stay = any(each.groups or each.draining_for for each in (session, *peers))
    broker.wake(tx, [peer.id for peer in peers if peer.told_to_stay != session.told_to_stay and not peer.groups])
    return session.told_to_stay


def _admit(tx: Tx, broker: Broker, caller: Caller, request: SyncRequest) -> Session | None:
    """The pilot's session, unless its view and ours may differ and it has not said all that it holds."""
    inventory = request["inventory"]
    known = tx.db.execute(_BY_NAME, {"pilot": request["pilot"]}).first()
    if known is None:
        if inventory is None:
            return None
        pilot_id = membership.join(tx, broker, caller, request["pilot"], inventory["description"], request["time_left"])
        return membership.open_session(tx, broker, pilot_id)
    if known.token_id != caller.token_id:
        raise ForbiddenError("this pilot joined with another token")
    if request["number"] <= known.last_sync:
        return None  # overtaken on its way by a later one
    in_step = request["applied"] == known.last_sync and request["epoch"] == broker.epoch and known.left is None
    if not (in_step or inventory or request["number"] == LAST_SYNC):
        return None
    return broker.pool.sessions.get(known.id) or membership.open_session(tx, broker, known.id)
