"""When a silent pilot is given up."""

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.pilots.in_place import may_still_write
from towline_broker.pilots.membership import remove_pilot, restore_sessions
from towline_broker.scheduling.pool import Session
from towline_broker.store.tables import pilots
from towline_broker.store.writer import Tx


def age_leases(tx: Tx, broker: Broker, seconds: float) -> None:
    mend_pool(tx, broker)
    broker.pool.clock += seconds
    broker.pool.aged_at = tx.now
    for session in overdue(broker):
        if not (_is_excused(tx, broker, session) or may_still_write(tx, broker, session)):
            remove_pilot(tx, broker, session, "stopped answering")


def mend_pool(tx: Tx, broker: Broker) -> None:
    """A failed commit undoes arrivals and departures in the store, and not in memory."""
    if not broker.rolled_back:
        return
    present = set(tx.db.scalars(sa.select(pilots.c.id).where(pilots.c.left.is_(None))))
    # Such a pilot could be seated in a gang, and the next to join would get its id.
    for session in [session for session in broker.pool.sessions.values() if session.id not in present]:
        broker.pool.remove(session)
    restore_sessions(tx, broker)


def overdue(broker: Broker) -> list[Session]:
    pool = broker.pool
    return [session for session in pool.sessions.values() if pool.clock - session.heard_at > broker.lease]


def note_link(tx: Tx, broker: Broker, site_id: int, silent_for: float, steady_for: float) -> None:
    """The site's relay was up until `silent_for` seconds ago, and for `steady_for` before that."""
    broker.pool.links[site_id] = (broker.pool.clock - silent_for, steady_for)
    broker.news.tell("link", (site_id, *broker.pool.links[site_id]))


def _is_excused(tx: Tx, broker: Broker, session: Session) -> bool:
    """While its relay is down, a pilot's silence is our fault. It keeps its tasks while it could keep their results."""
    if not session.relayed or session.site_id is None:
        return False
    up_at, steady_for = broker.pool.links.get(session.site_id, (0.0, 0.0))
    if min(up_at - session.heard_at, steady_for) > broker.lease:
        return False
    spec = broker.sites.all(tx)[session.site_id].spec
    is_waiting = broker.pool.clock - session.heard_at < spec.orphan_timeout
    return is_waiting or (bool(spec.spool) and broker.pool.clock < session.ends_at + broker.lease)
