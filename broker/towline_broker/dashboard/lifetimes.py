"""How long a site's latest allocations waited, and how long they lived."""

from typing import Any

import sqlalchemy as sa

from towline_broker.accounts import Caller
from towline_broker.sites.registry import KnownSite
from towline_broker.store.tables import allocations
from towline_broker.store.usage_tables import holdings, presences
from towline_broker.store.writer import Tx
from towline_core.site import Shape

_MOST = 30

_a = allocations.c
_HEARD = sa.select(sa.func.max(presences.c.heard)).where(presences.c.holding_id == holdings.c.id).scalar_subquery()
_ENDED = (
    sa.select(*_a["job_id", "shape", "walltime", "user", "reason", "worked", "created", "ended"])
    .add_columns(holdings.c.since, holdings.c.listed, _HEARD.label("heard"))
    .outerjoin(holdings, holdings.c.allocation_id == _a.id)
    .where(_a.ended.is_not(None))
    .order_by(_a.ended.desc())
    .limit(_MOST)
)


def ended_allocations(tx: Tx, caller: Caller, site: KnownSite) -> list[dict[str, Any]]:
    """Newest first. A lifetime is the time for which usage counts it as held."""
    query = _ENDED.where(_a.site_id == site.id)
    if not (caller.admin or site.owner_id == caller.user_id):
        query = query.where(_a.user.is_(None) | (_a.user == caller.name))
    return [
        {
            "job": row.job_id,
            "shape": Shape.from_dict(row.shape).describe(),
            "walltime": row.walltime,
            "reason": row.reason,
            "worked": row.worked,
            "ended": row.ended,
            "waited": (row.ended if row.since is None else row.since) - row.created,
            "lifetime": None if row.since is None else max(row.listed, row.heard or 0.0) - row.since,
        }
        for row in tx.db.execute(query)
    ]
