"""A site's latest allocations, as the estimates count them."""

from typing import Any

from towline_broker.accounts import Caller
from towline_broker.lifetimes.history import pasts_of
from towline_broker.sites.registry import KnownSite
from towline_broker.store.tables import allocations
from towline_broker.store.writer import Tx

_MOST = 30

_a = allocations.c
_ENDED = allocations.select().where(_a.ended.is_not(None)).order_by(_a.ended.desc()).limit(_MOST)


def ended_allocations(tx: Tx, caller: Caller, site: KnownSite) -> list[dict[str, Any]]:
    """Newest first."""
    query = _ENDED.where(_a.site_id == site.id)
    if not (caller.admin or site.owner_id == caller.user_id):
        query = query.where(_a.user.is_(None) | (_a.user == caller.name))
    rows = tx.db.execute(query).all()
    return [
        {
            "job": row.job_id,
            "shape": past.shape.describe(),
            "walltime": row.walltime,
            "reason": row.reason,
            "worked": row.worked,
            "ended": row.ended,
            "waited": past.queueing.seconds,
            "lifetime": max((life.seconds for life in past.lives), default=None),
            "died": any(life.died for life in past.lives),
        }
        for row, past in zip(rows, pasts_of(tx, rows), strict=True)
    ]
