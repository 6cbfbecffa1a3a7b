"""The tasks of a simulated run: what the store would hold of them, and their attempts on pilots."""

import heapq
import math
from collections import Counter
from dataclasses import dataclass, field

from towline_broker.scheduling.demand import Demand, Queue
from towline_broker.scheduling.pool import Pool
from towline_broker.scheduling.shares import Share, Shares, charged, decayed
from towline_broker.simulator.records import Agenda, Attempt, Pilot, Task
from towline_broker.simulator.work import Bundle
from towline_broker.tasks.catalog import Group
from towline_broker.tasks.runtimes import Runtimes
from towline_wire.checkpoint_interval import USUAL_SECONDS, next_interval


@dataclass
class _Line:
    """One group's tasks."""

    tasks: list[Task]
    ready: list[int]  # a heap of indexes
    lent: int = 0
    runtimes: Runtimes = field(default_factory=Runtimes)


class Backlog:
    def __init__(self, agenda: Agenda, pool: Pool) -> None:
        self._agenda, self._pool = agenda, pool
        self._lines: dict[Group, _Line] = {}
        self._recent_cores: dict[int, tuple[float, float]] = {}  # by user, and as of when
        self.left: Counter[int] = Counter()  # tasks, by bundle
        self.finished: dict[int, float] = {}  # bundles, each with its time
        self.attempts: list[Attempt] = []
        self.under_way: dict[Attempt, None] = {}
        self.freed: dict[Pilot, None] = {}  # since the last deal
        self.submitted_at = 0.0
        self.moved_at = agenda.now  # when a task last arrived, saved or was done

    @property
    def has_ready(self) -> bool:
        return any(line.ready for line in self._lines.values())

    def queue(self) -> Queue:
        return Queue([Demand(group, len(line.ready), line.lent, *line.runtimes) for group, line in self._lines.items()])

    def shares(self) -> Shares:
        owners = {group.owner_id: group.owner for group in self._lines}
        return Shares({user: Share(name, decayed(*self._recent(user))) for user, name in owners.items()})

    def submit(self, bundle: Bundle) -> bool:
        for group, runtimes in bundle.runtimes.items():
            tasks = [Task(group, index, runtime, bundle.checkpoint_cost) for index, runtime in enumerate(runtimes)]
            self._lines[group] = _Line(tasks, list(range(len(tasks))))
            self.left[bundle.number] += len(tasks)
        self.moved_at = self.submitted_at = self._agenda.now
        return True

    def lend(self, group: Group) -> Task:
        line = self._lines[group]
        line.lent += 1
        return line.tasks[heapq.heappop(line.ready)]

    def start(self, attempt: Attempt) -> None:
        attempt.task.attempts.append(attempt)
        self.attempts.append(attempt)
        self.under_way[attempt] = None
        for pilot, _ in attempt.places:
            pilot.attempts.append(attempt)
            self._book(pilot)
        self._run_on(attempt, attempt.started)

    def interrupt(self, attempt: Attempt) -> None:
        """Its task is queued again, unless a duplicate can take over."""
        self._close(attempt)
        task, line = attempt.task, self._lines[attempt.task.group]
        if not task.attempts:
            task.is_duplicated = False
            line.lent -= 1
            heapq.heappush(line.ready, task.index)
        elif (successor := task.attempts[0]).is_duplicate:
            successor.is_duplicate = task.is_duplicated = False
            self._book(successor.places[0][0])

    def _run_on(self, attempt: Attempt, since: float) -> None:
        task = attempt.task
        left, interval = (task.runtime - task.saved) / attempt.speed, _checkpoint_interval(attempt, since)
        if left <= interval:
            self._agenda.add(since + left, self._finish, attempt, left)
        else:
            self._agenda.add(since + interval + (task.checkpoint_cost or 0.0), self._save, attempt, interval)

    def _save(self, attempt: Attempt, seconds: float) -> bool:
        if attempt.ended is None:
            attempt.kept, self.moved_at = attempt.kept + seconds, self._agenda.now
            attempt.task.saved += seconds * attempt.speed
            self._run_on(attempt, self._agenda.now)
        return False

    def _finish(self, attempt: Attempt, seconds: float) -> bool:
        if attempt.ended is not None:
            return False
        task, group, now = attempt.task, attempt.task.group, self._agenda.now
        for each in list(task.attempts):
            self._close(each)
        attempt.kept, self.moved_at = attempt.kept + seconds, now
        self._recent_cores[group.owner_id] = (
            charged(*self._recent(group.owner_id), attempt.seconds * group.resources.cpus),
            now,
        )
        line = self._lines[group]
        line.lent, line.runtimes = line.lent - 1, line.runtimes.after([task.runtime])
        if not (line.lent or line.ready):
            del self._lines[group]
        self.left[group.bundle] -= 1
        if not self.left[group.bundle]:
            self.finished[group.bundle] = now
        return True

    def _close(self, attempt: Attempt) -> None:
        attempt.ended = self._agenda.now
        attempt.task.attempts.remove(attempt)
        del self.under_way[attempt]
        for pilot, _ in attempt.places:
            pilot.attempts.remove(attempt)
            self._book(pilot)
            self.freed[pilot] = None

    def _book(self, pilot: Pilot) -> None:
        """No task here is short enough to be stocked, so each has a lane of its own."""
        session = pilot.session
        session.held = dict(Counter(each.task.group for each in pilot.attempts if not each.is_seated))
        session.lasting = dict(session.held)
        self._pool.book(session, dict(session.held), session.draining_for)
        seated = (each for each in pilot.attempts if each.is_seated)
        self._pool.seat(session, [(each.task.group, dict(each.places)[pilot]) for each in seated])

    def _recent(self, user: int) -> tuple[float, float]:
        cores, at = self._recent_cores.get(user, (0.0, self._agenda.now))
        return cores, self._agenda.now - at


def _checkpoint_interval(attempt: Attempt, now: float) -> float:
    """As under `checkpoint_interval = auto`."""
    cost, session = attempt.task.checkpoint_cost, attempt.places[0][0].session
    if cost is None:
        return math.inf
    if not ((known := session.offer.estimate) and known.survival.is_mortal):
        return USUAL_SECONDS
    risks = list(zip(known.survival.ages, known.survival.rates, strict=True))
    return next_interval(max(cost, 1.0), risks, session.age(now))
