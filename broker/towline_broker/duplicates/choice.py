"""Which running tasks get a duplicate, and where. It reads plain values and changes none."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from towline_broker.scheduling.demand import Demand, Queue
from towline_broker.scheduling.pool import Pool, Session
from towline_wire.resources import Resources
from towline_wire.units import format_duration

_SLOW = 2.0  # times the typical run time
_LEAST_DELAY_SECONDS = 5.0
# The node may be what slows a task, so it waits this many times as long for room on another.
_PATIENCE_FOR_ITS_NODE = 2.0
_LIKELY = 0.5
# A task that is past its expected end is taken to need this share of its run time yet.
_LEAST_LEFT = 0.1


class Running(NamedTuple):
    """A task whose grant has had no duplicate."""

    group_id: int
    idx: int
    pilot_id: int
    started: float


class Choice(NamedTuple):
    task: Running
    session: Session
    reason: str


def last_demands(queue: Queue) -> list[Demand]:
    """The groups that allow duplicates, in bundles of which nothing waits for a pilot."""
    waiting = {demand.group.bundle for demand in queue.demands if demand.ready}
    allowed = (demand for demand in queue.demands if demand.group.needs.duplicate_stragglers)
    return [each for each in allowed if each.group.bundle not in waiting and not each.group.needs.crowd]


def choose_duplicates(running: Iterable[Running], queue: Queue, pool: Pool, now: float) -> Iterator[Choice]:
    """The tasks that started first have the first choice."""
    demands = {demand.group.id: demand for demand in last_demands(queue)}
    spare: _Spare | None = None
    for task in sorted(running, key=lambda each: each.started):
        demand, home = demands.get(task.group_id), pool.sessions.get(task.pilot_id)
        if not (demand and home):
            continue
        elapsed = now - task.started
        is_doomed = _is_doomed(demand, home, elapsed, now)
        if not (is_doomed or _is_slow(demand, elapsed)):
            continue
        spare = spare or _Spare(queue, pool, now)
        may_stay = is_doomed or _is_slow(demand, elapsed / _PATIENCE_FOR_ITS_NODE)
        if not (session := spare.best(demand, home, may_stay)):
            continue
        if _is_slow(demand, elapsed - _staging(demand, session)):
            times = (format_duration(round(seconds, 1)) for seconds in (elapsed, demand.typical))
            reason = "it had run for {}, where its siblings take about {}".format(*times)
        elif is_doomed and _chance_anew(demand, session, now) >= _LIKELY:
            reason = f"its pilot on {home.host} was unlikely to last until it ends"
        else:
            continue
        spare.take(demand, session)
        yield Choice(task, session, reason)


class _Spare:
    """The room that no queued task could use."""

    def __init__(self, queue: Queue, pool: Pool, now: float) -> None:
        self._now = now
        waiting = [demand for demand in queue.demands if queue.available(demand)]
        self._room: dict[Session, Resources] = {
            session: session.free
            for session in pool.answering_with_room()
            if not (session.draining_for or any(session.suits(demand, now) for demand in waiting))
        }
        self._owners: dict[Session, int] = {}  # a pilot gets one user's duplicates in a round, since it may be bound
        self._ranked: dict[Demand, list[Session]] = {}

    def best(self, demand: Demand, home: Session, may_stay: bool) -> Session | None:
        """Where a new copy is likeliest to finish, and then where it starts soonest.

        With `may_stay`, another pilot on its own node is the last resort: batch systems fill one node before the next.
        """
        if demand not in self._ranked:
            unsteered = replace(demand, steering=None)  # steering weighs a try against a queue, and there is none
            suited = [session for session in self._room if session.suits(unsteered, self._now)]
            suited.sort(key=lambda each: (-_chance_anew(demand, each, self._now), _staging(demand, each)))
            self._ranked[demand] = suited
        ranked = self._ranked[demand]
        while ranked and not self._admits(demand, ranked[0]):
            del ranked[0]
        elsewhere = (each for each in ranked if each.node != home.node)
        beside = (each for each in ranked if may_stay and each is not home)
        return next((each for each in chain(elsewhere, beside) if self._admits(demand, each)), None)

    def take(self, demand: Demand, session: Session) -> None:
        self._room[session] = self._room[session].less(demand.group.resources)
        self._owners[session] = demand.group.owner_id

    def _admits(self, demand: Demand, session: Session) -> bool:
        group = demand.group
        if (
            not group.resources.fit_in(self._room[session])
            or self._owners.get(session, group.owner_id) != group.owner_id
        ):
            return False
        return not session.is_bound_by(group) or all(each.owner_id == group.owner_id for each in session.groups)


def _is_slow(demand: Demand, elapsed: float) -> bool:
    """Until half the group has ended, those that have are only its quickest."""
    return demand.samples >= max(demand.lent, 1) and elapsed > max(
        _SLOW * demand.typical, demand.typical + _LEAST_DELAY_SECONDS
    )


def _is_doomed(demand: Demand, home: Session, elapsed: float, now: float) -> bool:
    runtime = _runtime(demand)
    return (
        runtime > _LEAST_DELAY_SECONDS and _chance(home, max(runtime - elapsed, _LEAST_LEFT * runtime), now) < _LIKELY
    )


def _runtime(demand: Demand) -> float:
    needs = demand.group.needs
    return demand.typical if demand.samples else needs.expected_runtime or 0.0


def _staging(demand: Demand, session: Session) -> float:
    estimate = session.offer.estimate
    return estimate.staging.seconds(demand.group.needs.bulky, session.cached) if estimate else 0.0


def _chance_anew(demand: Demand, session: Session, now: float) -> float:
    return _chance(session, _staging(demand, session) + _runtime(demand), now)


def _chance(session: Session, seconds: float, now: float) -> float:
    """That the pilot lasts so much longer."""
    if session.deadline - now < seconds:
        return 0.0
    estimate = session.offer.estimate
    return estimate.survival.chance(session.age(now), seconds) if estimate else 1.0
