"""Find the lanes that tasks can count on: those that they have, those that are free, and those that could be had."""

import math
from collections.abc import Mapping, Sequence

from towline_broker.lifetimes.estimates import Estimate
from towline_broker.lifetimes.finishing import Batch
from towline_broker.lifetimes.prospects import Prospects, Source
from towline_broker.scheduling.demand import Demand
from towline_broker.scheduling.matching import layout, room_needed
from towline_broker.scheduling.offers import Offer
from towline_broker.scheduling.pool import Pool, Session
from towline_broker.sites.situation import Situation, is_ahead
from towline_core.site import Shape
from towline_wire.resources import Resources

# When the running tasks started, by pilot and group.
Starts = Mapping[tuple[int, int], Sequence[float]]

# Run times vary, so no task is taken to be nearer to its end than this share of its time.
_LEAST_LEFT = 0.15
_STEPS_PER_DOUBLING = 4
_NO_HISTORY = Estimate()


class Survey:
    """Lanes that others hold are not counted on, nor is steady room that an earlier set of tasks has claimed."""

    def __init__(self, pool: Pool, situations: Sequence[Situation], starts: Starts, now: float) -> None:
        self._starts, self._now = starts, now
        self._situations = {here.site.id: here for here in situations}
        self._free = {session: session.free for session in pool.sessions.values() if session.working}
        manned = {session.allocation_id for session in pool.sessions.values()}
        self._slots: dict[int, float] = {
            here.site.id: here.site.spec.max_allocations - sum(each.id in manned for each in here.current)
            for here in situations
        }

    def look(self, lengths: Mapping[Demand, Batch]) -> Prospects:
        found = Prospects(lengths)
        groups = {demand.group for demand in lengths}
        sites = {key: here for key, here in self._situations.items() if _would_ask(here, found.example)}
        for session, free in self._free.items():
            if free.cpus > 0 or not groups.isdisjoint(session.groups):
                self._add_pilot(found, session, sites.get(session.site_id or 0))
        for here in sites.values():
            self._add_site(found, here)
        found.settle()
        self._claim(found)
        return found

    def _add_pilot(self, found: Prospects, session: Session, here: Situation | None) -> None:
        now, offer, demand = self._now, session.offer, found.example
        known, age = _known(offer), session.age(now)
        staging = known.staging.seconds(demand.group.needs.bulky, session.cached)
        openings = [(left, 0.0, lanes) for left, lanes in self._note_running(found, session, staging)]
        if self._is_open(session, demand):
            openings.append((0.0, staging, self._lanes(demand, offer, self._free[session])))
        for start, lead, lanes in openings if session.suits(demand, now) else ():
            time_left = min(session.deadline, offer.terms.closes_at) - now - start
            source = Source(known, lead, rounded(start), rounded(age + start), rounded(time_left))
            found.add(source, lanes * known.survival.chance(age, start))
        if here and not here.site.spec.is_paid:
            end = rounded(known.survival.mean_left(age, session.deadline - now))
            found.add(_to_come(demand, offer, end + _wait(offer)), sum(lanes for _, _, lanes in openings))

    def _note_running(self, found: Prospects, session: Session, staging: float) -> list[tuple[float, float]]:
        """Gives when each of the lanes that the tasks have there will be free, and its part of a whole lane."""
        survival, age, openings = _known(session.offer).survival, session.age(self._now), []
        for demand, batch in found.lengths.items():
            group = demand.group
            lanes = session.lanes.get(group, 0) + sum(seated == group for seated, _ in session.seats)
            began = self._starts.get((session.id, group.id), ())[:lanes]
            dues = [start + batch.runtime - self._now for start in began]
            for due in dues + [staging + batch.runtime] * (lanes - len(began)):
                # One that is overdue is expected to overrun as much again, so nothing waits for ever behind it.
                left, part = max(abs(due), _LEAST_LEFT * batch.runtime), 1 / self._nodes(demand, session.offer)
                found.note_running(batch, due, survival.chance(age, min(left, staging + batch.exposure)), part)
                openings.append((left, part))
        return openings

    def _add_site(self, found: Prospects, here: Situation) -> None:
        demand, now, slots = found.example, self._now, self._slots[here.site.id]
        untried = here.untried(demand.group.owner)
        waited = now - untried[0].created if untried else 0.0
        largest: dict[Estimate, tuple[Source, float]] = {}
        for shape in here.sensible(demand):
            offer = here.site.offers[shape]
            # Saving waste is no reason to spend money, so of a paid site only what has been asked for counts.
            count = sum(Shape.from_dict(each.shape) == shape for each in untried) if here.site.spec.is_paid else slots
            lanes = min(count, slots) * shape.nodes * self._lanes(demand, offer, offer.resources)
            if not is_ahead(shape, now) and lanes > largest.get(_known(offer), (None, 0.0))[1]:
                # The longer a queue has kept us waiting, the less it is counted on.
                largest[_known(offer)] = _to_come(demand, offer, max(_wait(offer) - waited, waited)), lanes
        found.shapes[here.site.id] = list(largest.values())

    def _claim(self, found: Prospects) -> None:
        group, wanted = found.example.group, float(sum(demand.ready for demand in found.lengths))
        for session, free in self._free.items():
            is_counted_on = free.cpus > 0 and found.is_steady(_known(session.offer))
            if wanted > 0 and is_counted_on and self._is_open(session, found.example):
                part = room_needed(group, session.offer, self._now)
                taken = min(math.ceil(wanted), part.copies_in(free))
                self._free[session] = free.less(part, taken)
                wanted -= taken / self._nodes(found.example, session.offer)
        for site_id, lanes in found.lanes_to_ask_for.items():
            taken_lanes = min(lanes, max(0.0, wanted))
            self._slots[site_id] *= 1 - taken_lanes / lanes
            wanted -= taken_lanes

    def _nodes(self, demand: Demand, offer: Offer) -> int:
        return len(layout(demand.group, offer, self._now)) or 1

    def _lanes(self, demand: Demand, offer: Offer, room: Resources) -> float:
        return room_needed(demand.group, offer, self._now).copies_in(room) / self._nodes(demand, offer)

    def _is_open(self, session: Session, demand: Demand) -> bool:
        """Whether its free room would be dealt to these tasks."""
        group = demand.group
        may_join = not session.is_bound_by(group) or all(each.owner_id == group.owner_id for each in session.groups)
        return may_join and session.draining_for in (None, group) and session.suits(demand, self._now)


def rounded(seconds: float) -> float:
    """To within a tenth, so that thousands of lanes fall into a few kinds."""
    if not 0 < seconds < math.inf:
        return max(0.0, seconds)
    return math.pow(2, round(_STEPS_PER_DOUBLING * math.log2(seconds)) / _STEPS_PER_DOUBLING)


def _would_ask(here: Situation, demand: Demand) -> bool:
    setback = here.setback(demand.group.owner)
    return here.is_open and not setback.failures and not setback.full and here.now >= setback.retry_at


def _known(offer: Offer) -> Estimate:
    return offer.estimate or _NO_HISTORY


def _wait(offer: Offer) -> float:
    wait = _known(offer).wait
    return wait.seconds if wait else 0.0


def _to_come(demand: Demand, offer: Offer, start: float) -> Source:
    staging = _known(offer).staging.seconds(demand.group.needs.bulky)
    return Source(_known(offer), staging, start, 0.0, offer.walltime, renews=True)
