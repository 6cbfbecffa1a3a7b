"""One run of one policy. After each event the broker's own code deals out tasks and asks for allocations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from towline_broker.duplicates.choice import Running, choose_duplicates, last_demands
from towline_broker.scheduling.allot import allot
from towline_broker.scheduling.demand import Demand, Queue
from towline_broker.scheduling.pool import Pool
from towline_broker.scheduling.shares import Shares
from towline_broker.simulator.backlog import Backlog
from towline_broker.simulator.fleet import Fleet
from towline_broker.simulator.learning import Learning
from towline_broker.simulator.planning import Planning
from towline_broker.simulator.policies import Policy
from towline_broker.simulator.records import Agenda, Allocation, Attempt, Pilot, Task
from towline_broker.simulator.scenario import DAY, Scenario, parts_on
from towline_broker.simulator.weather import Weather
from towline_broker.simulator.work import Bundle

# The broker looks at its sites every second. Between events little can change, and less while no allocation is queued.
_QUEUED_TICK, _TICK = 31.0, 300.0
# With no task done for this long, beyond any deadline and the longest task, the rest is taken to be stuck.
_PATIENCE = 3 * DAY


@dataclass(frozen=True)
class History:
    allocations: list[Allocation]
    attempts: list[Attempt]
    finished: dict[int, float]  # by bundle
    unfinished_tasks: int
    ended: float


class Run:
    def __init__(
        self, scenario: Scenario, bundles: Sequence[Bundle], weather: Mapping[str, Weather], policy: Policy, seed: int
    ) -> None:
        self._bundles, self._policy = bundles, policy
        self._agenda, self._pool = Agenda(scenario.start), Pool()
        self._backlog = Backlog(self._agenda, self._pool)
        self._fleet = Fleet(scenario.sites, seed, self._agenda, self._pool, self._backlog)
        self._learning = Learning(self._fleet, self._backlog, self._pool)
        self._planning = Planning(self._fleet, self._backlog, bundles, weather)
        self._may_duplicate = policy.learns and any(g.needs.duplicate_stragglers for b in bundles for g in b.runtimes)

    def play(self) -> History:
        agenda, backlog = self._agenda, self._backlog
        for bundle in self._bundles:
            agenda.add(bundle.submitted, backlog.submit, bundle)
        last_due = max((bundle.finish_by or bundle.submitted for bundle in self._bundles), default=0.0)
        longest = max((max(times) for bundle in self._bundles for times in bundle.runtimes.values()), default=0.0)
        tick_at = math.inf
        while len(backlog.finished) < len(self._bundles) or self._fleet.open:
            give_up_at = max(backlog.moved_at, last_due) + 3 * longest + _PATIENCE
            if agenda.now >= give_up_at:
                break
            if agenda.advance(min(tick_at, give_up_at)) or agenda.now >= tick_at:
                self._decide()
                tick_at = self._next_tick()
        for allocation in list(self._fleet.open.values()):
            self._fleet.end(allocation)
        return History(self._fleet.allocations, backlog.attempts, backlog.finished, backlog.left.total(), agenda.now)

    def _decide(self) -> None:
        if self._policy.learns:
            self._learning.refresh(self._agenda.now)
        if self._policy.plans:
            self._planning.refresh(self._agenda.now)
        self._deal()
        if self._may_duplicate:
            self._duplicate()
        self._fleet.provision(self._read_queue)
        self._fleet.note_idleness()

    def _next_tick(self) -> float:
        now = self._agenda.now
        if not (self._backlog.has_ready or (self._may_duplicate and self._backlog.under_way)):
            return math.inf
        is_queued = any(each.state == "pending" and now - each.created < _TICK for each in self._fleet.open.values())
        review_at = self._planning.review_at if self._policy.plans else math.inf
        return min(now + (_QUEUED_TICK if is_queued else _TICK), max(review_at, now + 1))

    def _read_queue(self) -> Queue:
        queue = self._backlog.queue()
        queue.follow(self._planning.plan, self._agenda.now)
        if self._policy.learns:
            self._learning.steer(queue, self._agenda.now)
        return queue

    def _deal(self) -> None:
        """A pilot that reports is served first, and then those that would be woken."""
        with_room = (self._fleet.pilots[session.id] for session in self._pool.answering_with_room())
        pilots, self._backlog.freed = {**self._backlog.freed, **dict.fromkeys(with_room)}, {}
        if not self._backlog.has_ready:
            pilots = {pilot: None for pilot in pilots if pilot.session.draining_for}
        if pilots:
            queue, shares = self._read_queue(), self._backlog.shares()
            for pilot in pilots:
                self._deal_to(pilot, queue, shares)

    def _deal_to(self, pilot: Pilot, queue: Queue, shares: Shares) -> None:
        allotment = allot(pilot.session, queue, shares, self._pool, self._agenda.now)
        queue.drop_reservations()
        self._pool.book(pilot.session, allotment.lanes, allotment.draining_for)
        self._pool.note_served((*allotment.grants, *(group for group, _ in allotment.gangs)))
        for group, sessions in allotment.gangs:
            members = [self._fleet.pilots[session.id] for session in sessions]
            self._start(self._backlog.lend(group), queue.by_group[group.id], members)
        for group, count in allotment.grants.items():
            for _ in range(count):
                self._start(self._backlog.lend(group), queue.by_group[group.id], [pilot])

    def _duplicate(self) -> None:
        queue, now = self._read_queue(), self._agenda.now
        if not (groups := {demand.group for demand in last_demands(queue)}):
            return
        tasks = {
            Running(each.task.group.id, each.task.index, each.places[0][0].session.id, each.started): each.task
            for each in self._backlog.under_way
            if each.task.group in groups and each.started <= now and not (each.task.is_duplicated or each.is_seated)
        }
        for choice in list(choose_duplicates(tasks, queue, self._pool, now)):
            task = tasks[choice.task]
            task.is_duplicated = True
            self._start(task, queue.by_group[task.group.id], [self._fleet.pilots[choice.session.id]])

    def _start(self, task: Task, demand: Demand, pilots: list[Pilot]) -> None:
        needs, leader = task.group.needs, pilots[0]
        places = list(zip(pilots, parts_on(needs, leader.session.offer), strict=True))
        started = max(self._fleet.stage(pilot, needs.bulky) for pilot in pilots)
        attempt = Attempt(task, places, started, is_duplicate=bool(task.attempts))
        if (model := leader.allocation.asked.gpu_model) and (clock := self._clock_for(attempt, demand)):
            attempt.speed, attempt.gpu_power = model.speed(clock), model.power(clock)
        self._backlog.start(attempt)

    def _clock_for(self, attempt: Attempt, demand: Demand) -> int | None:
        (leader, part), shape = attempt.places[0], attempt.allocation.asked
        if not (shape.gpu_model and part.gpus and attempt.allocation.site.spec.gpu_clocks):
            return None
        if self._policy.is_thrifty:
            other_watts = (shape.power.busy_watts(part.cpus, 0) or 0.0) / part.gpus
            return shape.gpu_model.thriftiest_clock(shape.gpu_watts or 1.0, other_watts)
        return shape.gpu_model.clock_for(leader.session.speed_for(demand, self._agenda.now))
