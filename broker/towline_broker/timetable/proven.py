"""How many allocations a site has been seen to run at once. `max_allocations` says only what it may be asked for."""

import math
from itertools import accumulate

import sqlalchemy as sa

from towline_broker.lifetimes.fading import FORGOTTEN_AFTER
from towline_broker.sites.registry import KnownSite, namesakes
from towline_broker.store.tables import allocations, pilots
from towline_broker.store.writer import Tx

_LATEST_PILOTS = 2000

_p = pilots.c
_STAYS = (
    sa.select(*_p["allocation_id", "joined", "left"])
    .join_from(pilots, allocations, allocations.c.id == _p.allocation_id)
    .order_by(_p.id.desc())
    .limit(_LATEST_PILOTS)
)


def proven_allocations(tx: Tx, site: KnownSite) -> int:
    """Any site is trusted for one."""
    is_recent = _p.left.is_(None) | (_p.left > tx.now - FORGOTTEN_AFTER)
    rows = tx.db.execute(_STAYS.where(allocations.c.site_id.in_(namesakes(site)), is_recent))
    stays = {allocation: (joined, left or math.inf) for allocation, joined, left in rows}  # one pilot stands for each
    changes = sorted(change for joined, left in stays.values() for change in ((joined, 1), (left, -1)))
    return max([1, *accumulate(step for _, step in changes)])
