"""Read what the store knows of a site's allocations and pilots, and estimate each shape from it."""

from collections import defaultdict
from typing import Any

import sqlalchemy as sa

from towline_broker.lifetimes.estimates import Estimate, Fetch, Queueing, estimate
from towline_broker.lifetimes.fading import FORGOTTEN_AFTER
from towline_broker.lifetimes.survival import Life
from towline_broker.sites.registry import KnownSite, namesakes, shape_key
from towline_broker.store.tables import allocations, pilots
from towline_broker.store.usage_tables import presences
from towline_broker.store.writer import Tx
from towline_core.site import Shape

# Of those that have ended. The ones that have not are all read.
_MOST_ALLOCATIONS = 1000

_a, _p = allocations.c, pilots.c
_PILOTS = sa.select(*_p["allocation_id", "joined", "left", "died", "fetched"], presences.c.heard).outerjoin(
    presences, presences.c.pilot_id == _p.id
)


def site_estimates(tx: Tx, site: KnownSite) -> dict[Shape, Estimate]:
    """Shapes with the same kind of node share lifetimes and staging. Waits also depend on time and node count."""
    asked = _recent_allocations(tx, site)
    of_allocation: defaultdict[int, list[sa.Row[Any]]] = defaultdict(list)
    if asked:
        recent = sa.select(_a.id).where(_a.site_id.in_(namesakes(site)), _a.id >= min(each.id for each in asked))
        for pilot in tx.db.execute(_PILOTS.where(_p.allocation_id.in_(recent))):
            of_allocation[pilot.allocation_id].append(pilot)
    shapes: dict[str, Shape] = {}
    lives, fetches, queueings = defaultdict(list), defaultdict(list), defaultdict(list)
    for allocation in asked:
        if (text := repr(allocation.shape)) not in shapes:
            shapes[text] = Shape.from_dict(allocation.shape)
        shape, its_pilots = shapes[text], of_allocation[allocation.id]
        lives[shape_key(shape)] += [_life(pilot, tx.now) for pilot in its_pilots]
        fetches[shape_key(shape)] += [Fetch(key, *of) for p in its_pilots for key, of in (p.fetched or {}).items()]
        if (its_pilots or allocation.job_id) and not shape.reservation:
            queueings[_request(shape)].append(_queueing(allocation, its_pilots, tx.now))
    found = {
        shape: estimate(lives[shape_key(shape)], queueings[_request(shape)], fetches[shape_key(shape)], tx.now)
        for shape in {*site.offers, *(shapes[repr(each.shape)] for each in asked if each.ended is None)}
    }
    return {shape: each for shape, each in found.items() if each}


def _recent_allocations(tx: Tx, site: KnownSite) -> list[sa.Row[Any]]:
    query = sa.select(*_a["id", "shape", "job_id", "created", "unwanted", "ended"])
    query = query.where(_a.site_id.in_(namesakes(site)), ~_a.is_test)
    ended = query.where(_a.ended > tx.now - FORGOTTEN_AFTER).order_by(_a.ended.desc()).limit(_MOST_ALLOCATIONS)
    return [*tx.db.execute(ended), *tx.db.execute(query.where(_a.ended.is_(None)))]


def _request(shape: Shape) -> tuple[str, int, float]:
    return shape_key(shape), shape.nodes, shape.walltime


def _life(pilot: sa.Row[Any], now: float) -> Life:
    """One that fell silent ended when it was last heard, and not when that was noticed."""
    end = now if pilot.left is None else min(pilot.left, pilot.heard or pilot.left)
    return Life(max(0.0, end - pilot.joined), pilot.died and pilot.left is not None, end)


def _queueing(allocation: sa.Row[Any], its_pilots: list[sa.Row[Any]], now: float) -> Queueing:
    end = min((pilot.joined for pilot in its_pilots), default=allocation.unwanted or allocation.ended or now)
    return Queueing(max(0.0, end - allocation.created), bool(its_pilots), end)
