"""Whether a group's tasks could ever run on an offer, and if not, why. Grants, allocations and `why` all ask here."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from towline_broker.lifetimes.odds import Odds, odds
from towline_broker.scheduling.demand import Demand
from towline_broker.scheduling.layouts import Layout, lay_out
from towline_broker.scheduling.offers import Offer
from towline_broker.tasks.catalog import Group
from towline_broker.tasks.needs import names_read
from towline_core.classad import Expression, as_number, is_true, parse
from towline_wire.resources import Resources

_VOLATILE_SECONDS = 2.0
_VERDICTS_KEPT = 100_000
# A pilot with this share of its time left takes what a new one of its shape would, or that could never start.
_FRESH = 0.9
# A task is slowed only if it could then take this much longer than expected, and still end before its pilot.
_SLOWED_MARGIN = 1.5


@dataclass(frozen=True)
class Mismatch:
    key: str  # a key of `TaskDescription` if the task asks too much; otherwise `users`, `consent` or `start`
    clause: str = ""


class _Verdict(NamedTuple):
    mismatch: Mismatch | None
    rank: float
    layout: Layout
    room: Resources
    expiry: float


def mismatch(group: Group, offer: Offer, now: float) -> Mismatch | None:
    """Time is left to `obstacle` and `Place`, because it changes while this stays."""
    return _verdict(group, offer, now).mismatch


def rank(group: Group, offer: Offer, now: float) -> float:
    return _verdict(group, offer, now).rank


def layout(group: Group, offer: Offer, now: float) -> Layout:
    return _verdict(group, offer, now).layout


def room_needed(group: Group, offer: Offer, now: float) -> Resources:
    """By one task, on the node that has most of it."""
    return _verdict(group, offer, now).room


def obstacle(demand: Demand, offer: Offer, now: float) -> Mismatch | None:
    """What keeps these tasks from even a new and empty pilot with this offer."""
    found = mismatch(demand.group, offer, now)
    return Mismatch("expected_runtime") if not found and demand.least_walltime > offer.walltime else found


@dataclass(eq=False, kw_only=True)
class Place:
    """An offer as it stands now: a pilot that is running, or one that is on its way."""

    offer: Offer
    allocation_id: int | None = None
    first_time_left: float = math.inf
    deadline: float = math.inf
    bound_to: int | None = None
    cached: frozenset[str] = frozenset()  # the keys of the large inputs and images that it has

    def suits(self, demand: Demand, now: float) -> bool:
        """Whether it would run these tasks if it had room."""
        return (
            obstacle(demand, self.offer, now) is None
            and self.bound_to in (None, demand.group.owner_id)
            and self.has_time(demand, now)
            and self.stays_open(demand, now)
            and (demand.timing is None or demand.may_start_at(self.offer.site, self.allocation_id))
            and (demand.steering is None or self.is_worth_a_try(demand, now))
        )

    def age(self, now: float) -> float:
        """Every pilot of a site has a wall time. One that is on its way, or was started by hand, counts as new."""
        return max(0.0, self.first_time_left - (self.deadline - now)) if self.first_time_left < math.inf else 0.0

    def odds(self, demand: Demand, now: float) -> Odds:
        exposure = demand.steering.exposure if demand.steering else 0.0
        return odds(self.offer.estimate, self.age(now), self.cached, demand.group.needs.bulky, exposure)

    def is_worth_a_try(self, demand: Demand, now: float) -> bool:
        return demand.steering is None or demand.steering.allows(self.odds(demand, now))

    def is_steady(self, demand: Demand, now: float) -> bool:
        return demand.steering is None or demand.steering.is_steady(self.odds(demand, now))

    def speed_for(self, demand: Demand, now: float) -> float:
        """The speed that was planned for these tasks, or more if they would not end here in time at that."""
        start = demand.start_at(self.offer.site)
        if start is None or demand.runtime is None:
            return 1.0
        left = min(self.deadline, self.offer.terms.closes_at) - now
        return min(1.0, max(start.speed, _SLOWED_MARGIN * demand.runtime / max(left, 1.0)))

    def stays_open(self, demand: Demand, now: float) -> bool:
        closes_at = self.offer.terms.closes_at
        return closes_at == math.inf or (demand.runtime is not None and now + demand.runtime < closes_at)

    def has_time(self, demand: Demand, now: float) -> bool:
        return self.deadline - now > min(demand.runtime or 0.0, _FRESH * self.first_time_left)

    def is_bound_by(self, group: Group) -> bool:
        """A bare task could read the files of everyone else on the pilot, and so could one whose launcher is bare."""
        needs, offer = group.needs, self.offer
        has_bare_launcher = needs.mpi_ranks and (offer.nodes > 1 or offer.launcher != "mpiexec")
        return not ((needs.container and not has_bare_launcher) or offer.terms.trusted)


def unmet_requirements(group: Group, offer: Offer, now: float) -> Iterator[Mismatch]:
    for clause in group.clauses:
        if not is_true(clause.evaluate(group.ad, offer.ad, now)) and not _may_yet_hold(clause, group, offer):
            yield Mismatch("requirements", str(clause))


def _verdict(group: Group, offer: Offer, now: float) -> _Verdict:
    verdict: _Verdict | None = offer.verdicts.get(group.id)
    if verdict is None or now >= verdict.expiry:
        if len(offer.verdicts) >= _VERDICTS_KEPT:
            offer.verdicts.clear()
        ranks = lay_out(group.needs, offer)
        room = group.needs.resources(ranks[0]) if ranks[1:] else group.resources
        found = _find_mismatch(group, offer, len(ranks), room, now)
        ranking = group.needs.rank if found is None else None
        score = as_number(parse(ranking).evaluate(group.ad, offer.ad, now)) if ranking else None
        expiry = now + _VOLATILE_SECONDS if group.volatile or offer.volatile else math.inf
        verdict = offer.verdicts[group.id] = _Verdict(found, score or 0.0, ranks, room, expiry)
    return verdict


def _find_mismatch(group: Group, offer: Offer, nodes: int, room: Resources, now: float) -> Mismatch | None:
    needs, terms = group.needs, offer.terms
    if not terms.names(group.owner) or (terms.bundles is not None and group.bundle not in terms.bundles):
        return Mismatch("users")
    if not terms.is_accepted_by(group.owner):
        return Mismatch("consent", terms.provider)
    if needs.sites is not None and offer.site not in needs.sites:
        return Mismatch("sites")
    if nodes > offer.nodes:
        return Mismatch("mpi_ranks_per_node")
    for key, asked, offered in zip(Resources._fields, room, offer.resources, strict=True):
        if asked > offered:
            return Mismatch(key)
    for path in () if needs.assumes_shared and offer.may_share_more else needs.shared_paths:
        if not any(PurePosixPath(path).is_relative_to(shared) for shared in offer.shared_paths):
            return Mismatch("in_place", path)
    if offer.schemes is not None and (lacking := sorted(set(needs.schemes) - offer.schemes)):
        return Mismatch("inputs", lacking[0])
    kinds = {needs.image_kind, "ranks" if needs.mpi_ranks and (nodes > 1 or offer.launcher != "mpiexec") else None}
    if needs.container and not (offer.containers and (offer.images is None or kinds - {None} <= offer.images)):
        return Mismatch("container")
    if needs.mpi_ranks and not needs.container and not offer.mpi:
        return Mismatch("mpi_ranks")
    if unmet := next(unmet_requirements(group, offer, now), None):
        return unmet
    start = offer.ad.lookup("Start")
    for clause in start.clauses() if isinstance(start, Expression) else ():
        if not is_true(clause.evaluate(offer.ad, group.ad, now)) and not _may_yet_hold(clause, group, offer):
            return Mismatch("start", str(clause))
    return None


def _may_yet_hold(clause: Expression, group: Group, offer: Offer) -> bool:
    return bool(offer.unknown) and any(
        name.startswith(offer.unknown) for name in names_read([str(clause)], group.needs.attributes)
    )
