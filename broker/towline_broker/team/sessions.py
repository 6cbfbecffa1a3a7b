"""What a broker knows of a pilot beyond the store, as plain values that another process can take up."""

from functools import partial
from typing import Any

from towline_broker.broker import Broker
from towline_broker.pilots.membership import add_session
from towline_broker.scheduling.pool import Pool, Session
from towline_broker.store.tables import pilots
from towline_broker.store.writer import Tx
from towline_wire.resources import Resources

_PLAIN = (
    *("relayed", "resting", "working", "heard_at", "ends_at", "deadline"),
    *("dismissed", "bound_to", "told_to_stay"),
)
_BY_GROUP = ("held", "lasting", "started")


def pack(pool: Pool, pilot_id: int) -> dict[str, Any] | None:
    """None if it has left."""
    session = pool.sessions.get(pilot_id)
    if session is None:
        return None
    return {
        **{name: getattr(session, name) for name in _PLAIN},
        **{name: [(group.id, value) for group, value in getattr(session, name).items()] for name in _BY_GROUP},
        "lanes": [(group.id, lanes, pool.last_served.get(group.size, 0)) for group, lanes in session.lanes.items()],
        "seats": [(group.id, tuple(taken)) for group, taken in session.seats],
        "draining_for": session.draining_for and session.draining_for.id,
        "cached": list(session.cached),
        "withdrawn": list(session.withdrawn),
        "peeks": session.peeks,
    }


def unpack(tx: Tx, broker: Broker, pilot_id: int, state: dict[str, Any] | None) -> None:
    """The store has the last word on who is present, since an arrival or a departure may have been undone."""
    pool, session = broker.pool, broker.pool.sessions.get(pilot_id)
    if session is None or state is None:
        row = tx.db.execute(pilots.select().where(pilots.c.id == pilot_id, pilots.c.left.is_(None))).first()
        if row is None:
            if session:
                pool.remove(session)
            return
        session = session or add_session(tx, broker, row)
    if state:
        _take_up(tx, broker, session, state)


def _take_up(tx: Tx, broker: Broker, session: Session, state: dict[str, Any]) -> None:
    pool, group = broker.pool, partial(broker.catalog.group, tx)
    for name in _PLAIN:
        setattr(session, name, state[name])
    for name in _BY_GROUP:
        setattr(session, name, {group(group_id): value for group_id, value in state[name]})
    session.cached, session.peeks = frozenset(state["cached"]), state["peeks"]
    session.withdrawn = {(bundle, index, count) for bundle, index, count in state["withdrawn"]}
    pool.seat(session, [(group(group_id), Resources(*taken)) for group_id, taken in state["seats"]])
    draining_for = group(state["draining_for"]) if state["draining_for"] else None
    pool.book(session, {group(group_id): lanes for group_id, lanes, _ in state["lanes"]}, draining_for)
    for group_id, _, turn in state["lanes"]:
        pool.last_served[group(group_id).size] = turn
        pool.turn = max(pool.turn, turn)
