"""Note in a pilot's row what the estimates are later made from."""

from collections.abc import Mapping

import sqlalchemy as sa

from towline_broker.scheduling.pool import Session
from towline_broker.store.tables import pilots
from towline_broker.store.writer import Tx

# After a slow prolog a batch system's clock is ahead of the pilot's, so a kill this late is the wall time's.
_LAST_SHARE = 0.05
_MOST_FETCHES = 64


def note_fetches(tx: Tx, session: Session, fetched: Mapping[str, float]) -> None:
    """Only of data that tasks share. One task's own inputs say nothing of the next's."""
    shared = {key: max(0.0, fetched[key]) for group in session.groups for key in group.needs.bulky if key in fetched}
    if shared and session.allocation_id:
        earlier = tx.db.scalar(sa.select(pilots.c.fetched).where(pilots.c.id == session.id)) or {}
        noted = earlier | {key: [seconds, tx.now] for key, seconds in shared.items()}
        tx.update(pilots, session.id, fetched=dict(list(noted.items())[-_MOST_FETCHES:]))


def note_death(tx: Tx, session: Session, silent_for: float) -> None:
    """For a pilot that was killed, fell silent or was told by its site to leave."""
    had_left = session.deadline - (tx.now - silent_for)
    if session.allocation_id and not session.dismissed and had_left > _LAST_SHARE * session.first_time_left:
        tx.update(pilots, session.id, died=True)
