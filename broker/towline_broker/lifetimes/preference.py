"""What one pilot had best take first: what it will finish, and what it has the data for."""

from dataclasses import dataclass

from towline_broker.lifetimes.estimates import SLOW_STAGING
from towline_broker.scheduling.demand import Demand, Queue
from towline_broker.scheduling.pool import Session

# Fair share gives way by this factor to a user whose data a pilot has staged.
_TOLERANCE = 1.25


@dataclass(frozen=True)
class Preference:
    lines: list[list[Demand]]
    put_off: frozenset[int] = frozenset()  # the groups that go behind their owner's others of the same priority
    at_home: frozenset[int] = frozenset()  # the users whose data is there

    def claim(self, user: int, claim: tuple[float, float], cores_in_use: int) -> tuple[float, float]:
        """Whoever has no core at all is never passed over."""
        is_passed_over = self.at_home and cores_in_use and user not in self.at_home
        return (claim[0] * _TOLERANCE, claim[1] * _TOLERANCE) if is_passed_over else claim


def preference(session: Session, queue: Queue, now: float) -> Preference | None:
    """None if it takes tasks in the usual order."""
    staged, to_stage = _by_data(session, queue, now)
    if not (staged or queue.has_choice):
        return None
    at_home = frozenset(demand.group.owner_id for demand in staged)
    # A group that runs nowhere keeps its turn, or a stream of bundles with the same data could starve it.
    put_off = frozenset(d.group.id for d in to_stage if d.lent and d.group.owner_id in at_home)

    def turn(demand: Demand) -> tuple[bool, float]:
        steering = demand.steering
        return steering.turn(session.odds(demand, now)) if steering and steering.has_choice else (False, 0.0)

    lines = []
    for line in queue.lines:
        first: dict[int, int] = {}
        for demand in line:
            first.setdefault(demand.group.bundle, demand.group.id)
        lines.append(sorted(line, key=lambda d: (d.group.id in put_off, first[d.group.bundle], turn(d))))
    return Preference(lines, put_off, at_home)


def _by_data(session: Session, queue: Queue, now: float) -> tuple[list[Demand], list[Demand]]:
    """Of the demands whose data is slow to get, those for which it is there and those for which it is not."""
    known = session.offer.estimate
    if known is None or not session.cached:
        return [], []
    staged, to_stage = [], []
    for demand in queue.demands:
        bulky = demand.group.needs.bulky
        if not (bulky and demand.ready):
            continue
        if known.staging.seconds(bulky, session.cached) >= SLOW_STAGING:
            to_stage.append(demand)
        elif known.staging.seconds(bulky) >= SLOW_STAGING and session.suits(demand, now):
            staged.append(demand)
    return staged, to_stage
