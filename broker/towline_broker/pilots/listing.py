"""The connected pilots, as users see them."""

import math
from typing import Any

from towline_broker.accounts import Caller
from towline_broker.scheduling.pool import Pool, Session
from towline_broker.store.writer import Tx


def visible_pilots(pool: Pool, caller: Caller) -> list[Session]:
    return [
        session
        for session in pool.sessions.values()
        if caller.admin or session.owner_id == caller.user_id or session.offer.terms.serves(caller.name)
    ]


def list_pilots(tx: Tx, pool: Pool, caller: Caller, site: str | None, limit: int | None) -> list[dict[str, Any]]:
    chosen = [session for session in visible_pilots(pool, caller) if site in (None, session.offer.site)]
    return [
        {
            "pilot": session.id,
            "owner": session.offer.terms.provider,
            "host": session.host,
            "site": session.offer.site,
            **session.offer.resources._asdict(),
            "busy_cpus": min(session.offer.resources.cpus, session.offer.resources.cpus - session.free.cpus),
            "time_left": None if session.deadline == math.inf else max(0.0, session.deadline - tx.now),
            "resting": session.resting,
            "silent_for": pool.clock - session.heard_at,
            "bundles": None if session.offer.terms.bundles is None else sorted(session.offer.terms.bundles),
        }
        for session in chosen[:limit]
    ]
