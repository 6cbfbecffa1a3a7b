"""The registered sites as the matcher sees them, cached until one changes."""

from collections import defaultdict
from dataclasses import dataclass

import sqlalchemy as sa

from towline_broker.scheduling.offers import Offer, Terms, shape_offer
from towline_broker.store.tables import site_bundles, sites, users
from towline_broker.store.writer import Tx
from towline_core.site import Shape, SiteSpec


@dataclass(frozen=True)
class KnownSite:
    id: int
    owner_id: int
    standing: bool
    spec: SiteSpec
    terms: Terms
    offers: dict[Shape, Offer]
    proven: bool  # a pilot has joined since the site was last changed

    @property
    def in_use(self) -> bool:
        return self.terms.bundles != frozenset()


class SiteRegistry:
    def __init__(self) -> None:
        self._known: dict[int, KnownSite] | None = None

    def all(self, tx: Tx) -> dict[int, KnownSite]:
        if self._known is None:
            self._known = _load(tx)
        return self._known

    def forget(self) -> None:
        self._known = None


def shape_key(shape: Shape) -> str:
    """Shapes that differ only in time or in node count get the same kind of node."""
    return repr((shape.cpus, shape.memory, shape.gpus, shape.queue, shape.constraint, shape.directives))


def _load(tx: Tx) -> dict[int, KnownSite]:
    attached = defaultdict(set)
    for site_id, bundle_id in tx.db.execute(site_bundles.select()):
        attached[site_id].add(bundle_id)
    known = {}
    query = sa.select(sites, users.c.name.label("owner")).join(users, users.c.id == sites.c.owner_id)
    for row in tx.db.execute(query.order_by(sites.c.id)):
        spec = SiteSpec.from_dict(row.spec)
        served = frozenset(spec.users) or (None if spec.share else frozenset({row.owner}))
        terms = Terms(served, spec.share == "trusted", None if row.standing else frozenset(attached[row.id]))
        offers = {shape: shape_offer(spec, shape, terms, row.seen.get(shape_key(shape))) for shape in spec.shapes}
        known[row.id] = KnownSite(row.id, row.owner_id, row.standing, spec, terms, offers, bool(row.seen))
    return known
