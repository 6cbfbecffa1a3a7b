"""How each site stands now, and what could be asked of it. Provisioning, `why` and `site show` all look here."""

import math
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from towline_broker.scheduling.demand import Demand
from towline_broker.scheduling.matching import Place, obstacle
from towline_broker.sites.registry import KnownSite, namesakes
from towline_broker.sites.setbacks import Setback, setback_of
from towline_broker.store.tables import allocations, sites
from towline_broker.store.writer import Tx
from towline_core.site import Shape

# While no pilot is there, a wrong `setup` or a firewall should waste only a few allocations.
TRIAL_ALLOCATIONS = 3
_TRIAL_SECONDS = 60.0
SPENDING_SECONDS = 30 * 86400.0
_SHORTEST_BILLED = 60.0
# A batch system starts no job that would outlast its reservation, and it takes a while to start one.
_RESERVATION_MARGIN = 120.0
_SHORTEST_WALLTIME = 60.0
_OPEN = allocations.select().where(allocations.c.ended.is_(None)).order_by(allocations.c.id)
_HEALTH = sa.select(*sites.c["setbacks", "outage", "needs_login"]).where(sites.c.id == sa.bindparam("site"))


@dataclass(frozen=True)
class Situation:
    site: KnownSite
    health: sa.Row[Any]
    current: list[sa.Row[Any]]  # its allocations that have not ended
    spent: float  # with all that its current allocations may yet cost
    now: float

    def setback(self, user: str | None) -> Setback:
        return setback_of(self.health, user if self.site.spec.run_as else None)

    def untried(self, user: str | None) -> list[sa.Row[Any]]:
        """The allocations that could serve this user, and that no pilot has come from yet."""
        mine = (each for each in self.current if each.user in (None, user) and not each.is_test)
        return [each for each in mine if not each.pilots and not each.unwanted]

    @property
    def is_open(self) -> bool:
        return self.site.in_use and self.site.mode == "active" and not self.health.outage

    @property
    def is_at_cap(self) -> bool:
        return len(self.current) >= self.site.spec.max_allocations

    def may_ask_for(self, user: str) -> bool:
        """The cap aside."""
        setback = self.setback(user)
        if not self.is_open or self.now < setback.retry_at:
            return False
        untried = [each for each in self.untried(user) if not is_ahead(self.site.shape_of(each.shape), self.now)]
        if setback.failures:
            return not untried
        is_working = any(each.pilots and each.user in (None, user) for each in self.current)
        return is_working or len(untried) < TRIAL_ALLOCATIONS or self.now - untried[0].created > _TRIAL_SECONDS

    def fitting(self, demand: Demand) -> list[Shape]:
        return [shape for shape, offer in self.site.offers.items() if not obstacle(demand, offer, self.now)]

    def obtainable(self, demand: Demand) -> list[Shape]:
        """The shapes that fit, and that neither their reservation's end nor the spending cap rules out."""
        return [shape for shape in self.fitting(demand) if self.has_time(shape, demand) and self.affords(shape)]

    def sensible(self, demand: Demand) -> list[Shape]:
        """Of those, the ones whose pilots would be given the tasks. A slow queue is no reason to leave GPUs idle."""
        shapes = self.obtainable(demand)
        shapes = shapes if demand.group.resources.gpus else [shape for shape in shapes if not shape.gpus] or shapes
        return [shape for shape in shapes if self.is_worth_a_try(shape, demand)]

    def is_worth_a_try(self, shape: Shape, demand: Demand) -> bool:
        return Place(offer=self.site.offers[shape]).is_worth_a_try(demand, self.now)

    def has_time(self, shape: Shape, demand: Demand) -> bool:
        return self.walltime(shape) >= min(max(demand.runtime or 0.0, _SHORTEST_WALLTIME), shape.walltime)

    def affords(self, shape: Shape) -> bool:
        cap = self.site.spec.max_spend
        return cap is None or self.spent + cost(shape.price, shape.nodes, shape.walltime) <= cap + 1e-9

    def walltime(self, shape: Shape) -> float:
        """What an allocation of this shape can have, if it is asked for now."""
        left = (shape.reservation_end or math.inf) - max(self.now, shape.reservation_start or 0.0)
        return min(shape.walltime, left - min(_RESERVATION_MARGIN, left / 5))


def situation(tx: Tx, site: KnownSite) -> Situation:
    health = tx.db.execute(_HEALTH, {"site": site.id}).one()
    return Situation(
        site, health, open_allocations(tx, site.id), _spent(tx, site) if site.spec.is_paid else 0.0, tx.now
    )


def open_allocations(tx: Tx, site_id: int | None = None) -> list[sa.Row[Any]]:
    return list(tx.db.execute(_OPEN if site_id is None else _OPEN.where(allocations.c.site_id == site_id)))


def is_ahead(shape: Shape, now: float) -> bool:
    """Its reservation has yet to start."""
    return (shape.reservation_start or 0.0) > now


def cost(price: float | None, nodes: int, seconds: float) -> float:
    return (price or 0.0) * nodes * max(seconds, _SHORTEST_BILLED) / 3600


def _spent(tx: Tx, site: KnownSite) -> float:
    recent = sa.or_(allocations.c.ended.is_(None), allocations.c.ended > tx.now - SPENDING_SECONDS)
    total = sa.select(sa.func.sum(allocations.c.cost)).where(allocations.c.site_id.in_(namesakes(site)), recent)
    return float(tx.db.scalar(total) or 0.0)
