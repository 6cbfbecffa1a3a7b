"""Read what the store knows of a site's allocations and pilots, and estimate each shape from it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from towline_broker.lifetimes.estimates import Estimate, Fetch, Queueing, estimate
from towline_broker.lifetimes.fading import FORGOTTEN_AFTER
from towline_broker.lifetimes.survival import Life
from towline_broker.sites.registry import KnownSite, namesakes, shape_key
from towline_broker.store.prepared import Among
from towline_broker.store.tables import allocations, pilots
from towline_broker.store.usage_tables import presences
from towline_broker.store.writer import Tx
from towline_core.site import Shape

# Of those that have ended. The ones that have not are all read.
_MOST_ALLOCATIONS = 1000

_a, _p = allocations.c, pilots.c
_ASKED = sa.select(*_a["id", "shape", "job_id", "created", "unwanted", "ended"]).where(~_a.is_test)
_PILOTS = (
    sa.select(*_p["allocation_id", "joined", "left", "died", "fetched"], presences.c.heard)
    .outerjoin(presences, presences.c.pilot_id == _p.id)
    .where(Among(_p.allocation_id, "allocations"))
)


class Past(NamedTuple):
    """Of one allocation."""

    shape: Shape
    queueing: Queueing
    lives: list[Life]
    fetches: list[Fetch]


def site_estimates(tx: Tx, site: KnownSite) -> dict[Shape, Estimate]:
    """Shapes with the same kind of node share lifetimes and staging. Waits also depend on time and node count."""
    asked = _ASKED.where(_a.site_id.in_(namesakes(site)))
    ended = asked.where(_a.ended > tx.now - FORGOTTEN_AFTER).order_by(_a.ended.desc()).limit(_MOST_ALLOCATIONS)
    rows = [*tx.db.execute(ended), *tx.db.execute(asked.where(_a.ended.is_(None)))]
    lives: defaultdict[str, list[Life]] = defaultdict(list)
    fetches: defaultdict[str, list[Fetch]] = defaultdict(list)
    queueings, shapes = defaultdict(list), set(site.offers)
    for row, past in zip(rows, pasts_of(tx, rows), strict=True):
        lives[shape_key(past.shape)] += past.lives
        fetches[shape_key(past.shape)] += past.fetches
        if (past.lives or row.job_id) and not past.shape.reservation:
            queueings[_request(past.shape)].append(past.queueing)
        if row.ended is None:
            shapes.add(past.shape)  # the site file may no longer have it
    found = {
        shape: estimate(lives[shape_key(shape)], queueings[_request(shape)], fetches[shape_key(shape)], tx.now)
        for shape in shapes
    }
    return {shape: each for shape, each in found.items() if each}


def pasts_of(tx: Tx, rows: Sequence[sa.Row[Any]]) -> list[Past]:
    """For rows of the table `allocations`."""
    by_allocation: defaultdict[int, list[Any]] = defaultdict(list)
    for pilot in tx.db.execute(_PILOTS, {"allocations": [row.id for row in rows]}) if rows else ():
        by_allocation[pilot.allocation_id].append(pilot)
    shapes = {text: Shape.from_dict(shape) for text, shape in {repr(row.shape): row.shape for row in rows}.items()}
    return [_past(row, shapes[repr(row.shape)], by_allocation[row.id], tx.now) for row in rows]


def _past(allocation: sa.Row[Any], shape: Shape, its_pilots: list[sa.Row[Any]], now: float) -> Past:
    waited_until = min((pilot.joined for pilot in its_pilots), default=allocation.unwanted or allocation.ended or now)
    return Past(
        shape,
        Queueing(max(0.0, waited_until - allocation.created), bool(its_pilots), waited_until),
        [_life(pilot, now) for pilot in its_pilots],
        [Fetch(key, *noted) for pilot in its_pilots for key, noted in (pilot.fetched or {}).items()],
    )


def _life(pilot: sa.Row[Any], now: float) -> Life:
    """One that fell silent ended when it was last heard, and not when that was noticed."""
    end = now if pilot.left is None else min(pilot.left, pilot.heard or pilot.left)
    return Life(max(0.0, end - pilot.joined), pilot.died and pilot.left is not None, end)


def _request(shape: Shape) -> tuple[str, int, float]:
    return shape_key(shape), shape.nodes, shape.walltime
