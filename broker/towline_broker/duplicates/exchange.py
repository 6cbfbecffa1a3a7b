"""The part of a sync that is about second copies. It comes first, so the rest meets only tasks with one holder."""

from dataclasses import dataclass, field

from towline_broker.broker import Broker
from towline_broker.duplicates import copies
from towline_broker.duplicates.copies import Copy, grant_of
from towline_broker.pilots.conclusions import is_good
from towline_broker.pilots.reports import has_uploaded
from towline_broker.pilots.seats import book_seats
from towline_broker.scheduling.pool import Session
from towline_broker.store.writer import Tx
from towline_broker.tasks.ledger import Ledger
from towline_core.lifecycle import Cause
from towline_wire.sync import GrantId, Grants, SyncReply, SyncRequest


@dataclass
class Orders:
    """For one pilot."""

    grants: list[Grants] = field(default_factory=list)
    keep: set[GrantId] = field(default_factory=set)
    stop: list[GrantId] = field(default_factory=list)

    def amend(self, reply: SyncReply) -> None:
        reply["grants"] += self.grants
        reply["stop"] = list(dict.fromkeys(grant for grant in (*reply["stop"], *self.stop) if grant not in self.keep))


def exchange(tx: Tx, broker: Broker, requests: dict[Session, SyncRequest]) -> dict[Session, Orders]:
    # A copy is booked as a seat. Only a failed commit could have lost that, and an inventory follows one.
    def concerned() -> list[Session]:
        return [session for session, request in requests.items() if session.seats or request["inventory"]]

    held = [(session, copy) for session in concerned() for copy in copies.held_by(tx, session.id)]
    if not held:
        return {}
    with broker.ledger(tx) as ledger:
        for session, copy in held:
            _let_win(ledger, broker, session, copy, requests[session])
    with broker.ledger(tx) as ledger:
        return {session: _hear(ledger, broker, session, requests[session]) for session in concerned()}


def _let_win(ledger: Ledger, broker: Broker, session: Session, copy: Copy, request: SyncRequest) -> None:
    """A duplicate with a good result takes over, and that result is then taken in like any other."""
    result = next((each for each in request["ended"] if each["grant"] == grant_of(copy)), None)
    if not (result and copy.is_wanted):
        return
    (task,) = ledger.load([(copy.bundle_id, copy.idx)]).values()
    if is_good(ledger.group(task), result) and has_uploaded(ledger, broker, task, result):
        original = broker.pool.sessions.get(task.pilot_id or 0)
        ledger.move(task, Cause.INTERRUPTED, f"its duplicate on {session.host} finished first", in_attempt=True)
        copies.take_over(ledger, task, copy, original_runs=True)
        if original:
            book_seats(ledger.tx, broker, original)


def _hear(ledger: Ledger, broker: Broker, session: Session, request: SyncRequest) -> Orders:
    tx, orders = ledger.tx, Orders()
    started, ended = dict(request["started"]), {result["grant"]: result for result in request["ended"]}
    for copy in copies.held_by(tx, session.id):
        grant = grant_of(copy)
        if copy.command is not None:
            # One from before a restore may have been handed out since the backup.
            if copy.is_wanted and session.working and copy.grant > broker.grant_floor:
                orders.grants.append(_hand_out(tx, broker, copy))
                orders.keep.add(grant)
            else:
                copies.end(ledger, copy, None)
        elif grant in ended or (request["inventory"] and grant not in request["inventory"]["grants"]):
            copies.end(ledger, copy, ended.get(grant))
        else:
            if grant in started and copy.started is None:
                copies.change(tx, copy, started=tx.now - started[grant])
            if copy.is_wanted:
                orders.keep.add(grant)
            else:
                orders.stop.append(grant)
    book_seats(tx, broker, session)
    return orders


def _hand_out(tx: Tx, broker: Broker, copy: Copy) -> Grants:
    copies.change(tx, copy, command=None)
    group = broker.catalog.group(tx, copy.group_id)
    return Grants(
        bundle=group.bundle,
        owner=group.owner_id,
        part=None,
        template=copy.command,
        resources=list(group.resources),
        tasks=[(copy.idx, copy.grant, copy.attempt + 1, [])],
    )
