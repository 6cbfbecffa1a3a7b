"""The registered sites as the matcher sees them, cached until one changes."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from towline_broker.accounts.providers import provided_by
from towline_broker.lifetimes.estimates import Estimate
from towline_broker.news import News
from towline_broker.scheduling.offers import Offer, Terms, shape_offer
from towline_broker.store.tables import site_bundles, sites, users
from towline_broker.store.writer import Tx
from towline_core.site import Shape, SiteSpec


@dataclass(frozen=True)
class KnownSite:
    id: int
    owner_id: int
    owner: str
    standing: bool
    has_agent: bool
    mode: str
    drain_by: float | None
    changed: float
    spec: SiteSpec
    terms: Terms
    offers: dict[Shape, Offer]
    proven: bool  # a pilot has joined since the site was last changed
    barred: str | None  # why it serves nobody

    @property
    def in_use(self) -> bool:
        return self.terms.bundles != frozenset()

    @property
    def may_relay(self) -> bool:
        return bool(self.has_agent or self.spec.ssh or self.spec.hosts)

    def shape_of(self, stored: dict[str, Any]) -> Shape:
        """An allocation's. Most are still the site's own, which need not be checked again."""
        return next((shape for known, shape in self._stored_shapes if known == stored), None) or Shape.from_dict(stored)

    @cached_property
    def _stored_shapes(self) -> list[tuple[dict[str, Any], Shape]]:
        return [(shape.to_dict(), shape) for shape in self.spec.shapes]


class SiteRegistry:
    def __init__(self, news: News) -> None:
        self._news = news
        self._known: dict[int, KnownSite] | None = None
        self.estimates: dict[int, dict[Shape, Estimate]] = {}  # by site. They outlast `forget`.

    def all(self, tx: Tx) -> dict[int, KnownSite]:
        if self._known is None:
            self._known = _load(tx)
            self.take_estimates(self.estimates)
        return self._known

    def take_estimates(self, by_site: dict[int, dict[Shape, Estimate]]) -> None:
        self.estimates = by_site
        for site in (self._known or {}).values():
            for shape, offer in site.offers.items():
                offer.estimate = by_site.get(site.id, {}).get(shape)

    def forget(self) -> None:
        self._news.tell("sites")
        self._known = None


def shape_key(shape: Shape) -> str:
    """Shapes that differ only in time or in node count get the same kind of node."""
    return repr((shape.cpus, shape.memory, shape.gpus, shape.queue, shape.constraint, shape.directives, shape.options))


def namesakes(site: KnownSite) -> sa.Select[tuple[int]]:
    """Its history goes by name, so that editing the file, or removing and adding the site, does not start it anew."""
    return sa.select(sites.c.id).where(sites.c.name == site.spec.name, sites.c.owner_id == site.owner_id)


def _load(tx: Tx) -> dict[int, KnownSite]:
    attached = defaultdict(set)
    for site_id, bundle_id in tx.db.execute(site_bundles.select()):
        attached[site_id].add(bundle_id)
    query = sa.select(sites, users.c.name.label("owner"), users.c.admin, users.c.disabled)
    query = query.join(users, users.c.id == sites.c.owner_id)
    return {row.id: _known(tx, row, attached[row.id]) for row in tx.db.execute(query.order_by(sites.c.id)).all()}


def _known(tx: Tx, row: sa.Row[Any], bundles: set[int]) -> KnownSite:
    spec, barred = SiteSpec.from_dict(row.spec), _bar(row)
    named = frozenset(spec.users) or (None if spec.share or spec.run_as else frozenset({row.owner}))
    terms = Terms(
        users=frozenset() if barred else named,
        trusted=spec.share == "trusted",
        bundles=None if row.standing else frozenset(bundles),
        closes_at=math.inf if row.mode == "active" else row.drain_by or -math.inf,
    )
    terms = provided_by(tx, row.owner_id, terms)
    return KnownSite(
        *(row.id, row.owner_id, row.owner, row.standing, row.has_agent, row.mode, row.drain_by, row.changed),
        spec=spec,
        terms=terms,
        offers={shape: shape_offer(spec, shape, terms, row.seen.get(shape_key(shape))) for shape in spec.shapes},
        proven=bool(row.seen),
        barred=barred,
    )


def _bar(row: sa.Row[Any]) -> str | None:
    if row.disabled:
        return f"its owner {row.owner} is disabled"
    if not (row.admin or row.has_agent):
        return f"the broker drives only admins' sites, and {row.owner} is no longer one"
    return None
