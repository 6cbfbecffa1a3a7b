"""What the broker would have observed of the simulated sites, and so its estimates and its steering by them."""

from collections import defaultdict

from towline_broker.lifetimes.estimates import Queueing, estimate
from towline_broker.lifetimes.odds import Steering
from towline_broker.lifetimes.steering import steer
from towline_broker.lifetimes.survey import Starts
from towline_broker.lifetimes.survival import Life
from towline_broker.scheduling.demand import Queue
from towline_broker.scheduling.pool import Pool
from towline_broker.simulator.backlog import Backlog
from towline_broker.simulator.fleet import Fleet
from towline_broker.simulator.records import Allocation
from towline_core.site import Shape

# The broker does both every few seconds, which would take most of a run's time. Where nothing dies, little changes.
_STEERING_SECONDS, _REFRESH_SECONDS, _CALM_REFRESH_SECONDS = 60.0, 180.0, 3600.0


class Learning:
    def __init__(self, fleet: Fleet, backlog: Backlog, pool: Pool) -> None:
        self._fleet, self._backlog, self._pool = fleet, backlog, pool
        self._steerings: dict[int, Steering] = {}
        self._steered_at = 0.0
        self._made_at: dict[tuple[int, Shape], float] = {}
        self._history: defaultdict[tuple[int, Shape], list[Allocation]] = defaultdict(list)
        self._seen = 0

    def refresh(self, now: float) -> None:
        """A shape's pilots share its offer here, so they get the estimate with it."""
        for allocation in self._fleet.allocations[self._seen :]:
            self._history[allocation.site_id, allocation.asked].append(allocation)
        self._seen = len(self._fleet.allocations)
        for key, allocations in self._history.items():
            pause = _REFRESH_SECONDS if self._fleet.sites[key[0]].really.lifetime else _CALM_REFRESH_SECONDS
            if now - self._made_at.get(key, 0.0) >= pause:
                self._made_at[key] = now
                lives = [life for each in allocations for life in _lives(each, now)]
                queueings = [_queueing(each, now) for each in allocations]
                offer = self._fleet.known[key[0]].offers[key[1]]
                offer.estimate = estimate(lives, queueings, self._fleet.fetches[key], now)

    def steer(self, queue: Queue, now: float) -> None:
        if now - self._steered_at >= _STEERING_SECONDS or self._backlog.submitted_at > self._steered_at:
            situations = [self._fleet.situation(site) for site in self._fleet.known.values()]
            self._steerings, self._steered_at = (
                steer(queue, self._pool, situations, lambda: self._starts(now), now),
                now,
            )
        queue.steer(self._steerings)

    def _starts(self, now: float) -> Starts:
        starts = defaultdict(list)
        for attempt in self._backlog.under_way:
            for pilot, _ in attempt.places if attempt.started <= now and not attempt.is_duplicate else ():
                starts[pilot.session.id, attempt.task.group.id].append(attempt.started)
        return starts


def _lives(allocation: Allocation, now: float) -> list[Life]:
    if allocation.started is None:
        return []
    ended = allocation.ended or now
    return [Life(ended - allocation.started, allocation.died, ended)] * allocation.pilots


def _queueing(allocation: Allocation, now: float) -> Queueing:
    ended = allocation.started or allocation.ended or now
    return Queueing(ended - allocation.created, allocation.started is not None, ended)
