"""Syncs: each pilot reports, renews its lease, and gets grants and orders. Any number are one job in the store."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from towline_broker.accounts import Caller, ForbiddenError
from towline_broker.accounts.callers import refusals
from towline_broker.broker import Broker
from towline_broker.duplicates.exchange import exchange
from towline_broker.energy.meterings import note_measured
from towline_broker.lifetimes.records import note_fetches
from towline_broker.pilots import health, membership, peeks, withdrawals
from towline_broker.pilots.granting import grant
from towline_broker.pilots.leases import mend_pool
from towline_broker.pilots.reports import take_reports
from towline_broker.scheduling.pool import Session
from towline_broker.store.prepared import Among, Prepared
from towline_broker.store.tables import pilots
from towline_broker.store.writer import Tx
from towline_broker.usage.holdings import note_heard
from towline_core.errors import InputError, TowlineError
from towline_wire.sync import LAST_SYNC, PROTOCOL, SyncReply, SyncRequest

Answer = SyncReply | TowlineError


class Call(NamedTuple):
    caller: Caller
    request: SyncRequest


class _Known(NamedTuple):
    name: str
    id: int
    token_id: int
    last_sync: int
    left: float | None
    bound_to: int | None


_BY_NAME = Prepared(sa.select(*pilots.c[_Known._fields]).where(Among(pilots.c.name, "names")))
_NOTE_NUMBER = Prepared(pilots.update().where(pilots.c.id == sa.bindparam("pilot")))
_SEND_INVENTORY: SyncReply = {"send_inventory": True}
# In a large pool a start waits for the pilot's next result, or half of all syncs would bring nothing else.
_LULL_PER_PILOT, _LONGEST_LULL = 0.001, 5.0


def sync_together(tx: Tx, broker: Broker, calls: Sequence[Call]) -> list[Answer]:
    """For different pilots. One that is refused gets its error in place of a reply, and has changed nothing."""
    mend_pool(tx, broker)
    refused = refusals(tx, {call.caller.token_id for call in calls})
    known = {row[0]: _Known(*row) for row in _BY_NAME.rows(tx, names=[call.request["pilot"] for call in calls])}
    admitted: list[Any] = []
    for caller, request in calls:
        try:
            verdict = refused.get(caller.token_id) or _admit(tx, broker, caller, request, known.get(request["pilot"]))
            admitted.append(verdict or _SEND_INVENTORY)
        except TowlineError as error:
            admitted.append(error)
    requests = {each: call.request for each, call in zip(admitted, calls, strict=True) if isinstance(each, Session)}
    _NOTE_NUMBER.run_for_each(tx, [{"pilot": s.id, "last_sync": request["number"]} for s, request in requests.items()])
    for session in requests:
        if session.name in known and known[session.name].left is not None:
            # A spool that comes home under a dead pilot's name does not show that it lived.
            tx.update(pilots, session.id, left=None, **({} if session.dismissed else {"died": False}))
    try:
        replies = _serve(tx, broker, requests) if requests else {}
    except TowlineError as error:
        # The store would take this for a refusal, which leaves memory as it was.
        raise RuntimeError("a sync failed half way") from error
    return [replies[each] if isinstance(each, Session) else each for each in admitted]


def _serve(tx: Tx, broker: Broker, requests: dict[Session, SyncRequest]) -> dict[Session, SyncReply]:
    note_heard(tx, {session.id: session.dismissed for session in requests})
    for session, request in requests.items():
        _note_state(tx, broker, session, request)
    about_duplicates = exchange(tx, broker, requests)
    with broker.ledger(tx) as ledger:
        stale = take_reports(ledger, broker, requests)
        withdrawn = {session: withdrawals.settle(ledger, session) for session in requests if session.withdrawn}
    revoked = membership.read_holdings(tx, broker, requests)
    for session, request in requests.items():
        if request["phase"] == "leaving":
            why = "was killed" if request["number"] == LAST_SYNC else "left"
            membership.remove_pilot(tx, broker, session, why, is_evicted=request.get("evicted", False))
        elif not session.working:
            broker.pool.book(session, dict(session.held), None)
        elif request["inventory"] and not session.lanes:
            # One that comes back with its tasks must not look empty to a peer that is dealt a gang before it.
            broker.pool.book(session, dict(session.held), session.draining_for)
    granted = grant(tx, broker, {each: set(request["templates"]) for each, request in requests.items() if each.working})
    lull = min(_LULL_PER_PILOT * len(broker.pool.sessions), _LONGEST_LULL, broker.lease / 3)
    replies: dict[Session, SyncReply] = {
        session: {
            "epoch": broker.epoch,
            "lease": broker.lease,
            "site": session.offer.site,
            "grants": granted.get(session, []),
            "stop": stale[session] + revoked.get(session, []),
            "give_back": withdrawn.get(session, []),
            "peeks": peeks.exchange(broker, session, request.get("glimpses", [])),
            "stay": session.offer.nodes > 1 and _keep_together(tx, broker, session),
            "lull": lull,
            "leave": session.dismissed,
        }
        for session, request in requests.items()
    }
    for session, orders in about_duplicates.items():
        orders.amend(replies[session])
    return replies


def _note_state(tx: Tx, broker: Broker, session: Session, request: SyncRequest) -> None:
    time_left = math.inf if request["time_left"] is None else request["time_left"]
    session.deadline, session.ends_at = tx.now + time_left, broker.pool.clock + time_left
    session.relayed = request["relayed"]
    session.resting = request["resting"] or health.why_set_aside(broker.pool, session, tx.now) or broker.room.shortage
    if "cached" in request:
        session.cached = frozenset(request["cached"])
        note_fetches(tx, session, request.get("fetched", {}))
    if "measured" in request:
        note_measured(tx, session.id, session.offer.resources.cpus, request["measured"])
    session.working = request["phase"] == "working" and not (session.dismissed or session.resting)


def _keep_together(tx: Tx, broker: Broker, session: Session) -> bool:
    """An allocation lasts while any of its pilots works, and one that had left could not be replaced."""
    peers = broker.pool.peers(session)
    session.told_to_stay = any(each.groups or each.draining_for for each in (session, *peers))
    broker.wake(tx, [peer.id for peer in peers if peer.told_to_stay != session.told_to_stay and not peer.groups])
    return session.told_to_stay


def _admit(tx: Tx, broker: Broker, caller: Caller, request: SyncRequest, known: _Known | None) -> Session | None:
    """The pilot's session, unless its view and ours may differ and it has not said all that it holds.

    It refuses before it writes, since nothing is undone for one sync of a batch.
    """
    if request["protocol"] != PROTOCOL:
        cause = f"this pilot speaks protocol {request['protocol']}, and the broker speaks {PROTOCOL}"
        raise InputError(cause, fix="Start the pilot from the broker's version of Towline.")
    if known and known.token_id != caller.token_id:
        raise ForbiddenError("this pilot joined with another token")
    if not _can_be_followed(broker, request, known):
        return None
    session = broker.pool.sessions.get(known.id) if known else None
    if session and known:
        session.heard_at = broker.pool.clock
        session.bound_to = known.bound_to  # a failed job may have bound it in memory alone
    if request["ended"]:
        broker.room.admit_results()  # only now, so that a full disk costs no pilot its lease
    if known:
        return session or membership.open_session(tx, broker, known.id)
    assert request["inventory"]
    description = request["inventory"]["description"]
    pilot_id = membership.join(tx, broker, caller, request["pilot"], description, request["time_left"])
    return membership.open_session(tx, broker, pilot_id)


def _can_be_followed(broker: Broker, request: SyncRequest, known: _Known | None) -> bool:
    if known is None:
        return request["inventory"] is not None
    if request["number"] <= known.last_sync:
        return False  # overtaken on its way by a later one
    in_step = request["applied"] == known.last_sync and request["epoch"] == broker.epoch and known.left is None
    return bool(in_step or request["inventory"] or request["number"] == LAST_SYNC)
