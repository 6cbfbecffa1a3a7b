"""What waits: for each group with work, how many tasks, how long they take, and which caps they are under."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import sqlalchemy as sa

from towline_broker.lifetimes.odds import Steering
from towline_broker.scheduling.plan import Plan, Start, Timing
from towline_broker.store.prepared import Prepared
from towline_broker.store.recovery_tables import probations
from towline_broker.store.tables import HAS_WORK, IS_STOPPED, bundles, concurrency_limits, task_groups, users
from towline_broker.store.writer import Tx
from towline_broker.tasks.catalog import Catalog, Group, Size

# A pilot holds this much work beyond what it runs, so that it never waits for a sync.
PREFETCH_SECONDS = 1.0
_DEEPEST_LANE = 500

_c = task_groups.c
_READY = sa.case((bundles.c.paused | IS_STOPPED | (probations.c.stage == "holding"), 0), else_=_c.ready)
_COUNTS = (
    sa.select(_c.id, _READY, _c.queued - _c.ready + _c.running, _c.samples, _c.typical_runtime, _c.longest_runtime)
    .join(bundles, bundles.c.id == _c.bundle_id)
    .join(users, users.c.id == bundles.c.owner_id)
    .outerjoin(probations, probations.c.bundle_id == _c.bundle_id)
)
_DRAFTED = Prepared(
    _COUNTS.with_only_columns(_c.id, _c.ready + _c.held + _c.waiting)
    .where(_c.bundle_id == sa.bindparam("draft"))
    .order_by(_c.id)
)
_PUBLISHED = Prepared(_COUNTS.where(HAS_WORK, bundles.c.published).order_by(_c.id))


@dataclass(slots=True, eq=False)
class Demand:
    group: Group
    ready: int
    lent: int = 0
    samples: int = 0
    typical: float = 0.0
    longest: float = 0.0
    timing: Timing | None = None  # of a flexible group that a plan holds back or slows
    steering: Steering | None = None  # if it could go where pilots die, or stage slowly

    def may_start_at(self, site: str, allocation_id: int | None = None) -> bool:
        timing = self.timing
        if timing is None or site not in timing.starts:
            return True
        start = timing.starts[site]
        return start is not None and allocation_id not in start.spared and (self.ready > timing.kept or not timing.kept)

    def start_at(self, site: str) -> Start | None:
        return self.timing.starts.get(site) if self.timing else None

    def within_plan(self, count: int, site: str, placed: Counter[str]) -> int:
        """How many of `count` more tasks the site may provide for, after those that are `placed` at each."""
        if self.timing is None or site not in self.timing.starts:
            return count
        start = self.timing.starts[site]
        released = self.ready - self.timing.kept - sum(placed[name] for name in self.timing.starts)
        return max(0, min(count, released, start.new_lanes - placed[site])) if start else 0

    @property
    def runtime(self) -> float | None:
        """The pilot time that one task needs; None while nothing is known."""
        needs = self.group.needs
        # One slow task should not make all its siblings wait for fresh pilots.
        learned = min(self.longest, 2 * self.typical) if self.samples else None
        estimate = learned if needs.expected_runtime is None else needs.expected_runtime
        return estimate if needs.outlasted is None else max(estimate or 0.0, needs.outlasted)

    @property
    def least_walltime(self) -> float:
        """A task that saves its state needs only the time to its next checkpoint."""
        needs = self.group.needs
        return (needs.outlasted if needs.checkpoints else self.runtime) or 0.0

    @property
    def depth(self) -> int:
        """How many tasks to lend for each one that can run at a time."""
        if not self.samples or self.caps:
            return 1
        # A first quick task may be a fluke, so the depth grows with the evidence.
        return 1 + min(int(PREFETCH_SECONDS / max(self.typical, 1e-6)), 4 * self.samples, _DEEPEST_LANE)

    @property
    def caps(self) -> dict[str, float]:
        """How much of each cap one task takes. A bundle's own cap is named by its number."""
        needs = self.group.needs
        if needs.max_materialize:
            return {**needs.concurrency_limits, f"#{self.group.bundle}": 1.0}
        return needs.concurrency_limits


@dataclass
class Queue:
    demands: list[Demand]  # oldest first
    limits: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.by_group = {demand.group.id: demand for demand in self.demands}
        self.in_use: defaultdict[str, float] = defaultdict(float)
        self._reserved: list[tuple[str, float]] = []
        self.has_choice = False  # some group has, between steady places and others
        for demand in self.demands:
            self._use_caps(demand, demand.lent)

    @cached_property
    def lines(self) -> list[list[Demand]]:
        """Among one user's tasks of equal priority, those of one size go in order."""
        lines: dict[tuple[int, Size], list[Demand]] = {}
        for demand in self.demands:
            lines.setdefault((demand.group.needs.priority, demand.group.size), []).append(demand)
        return list(lines.values())

    def limit(self, demand: Demand, cap: str) -> float:
        if cap.startswith("#"):
            return demand.group.needs.max_materialize or math.inf
        return self.limits.get(cap, math.inf)

    def allowed(self, demand: Demand, cap: str) -> float:
        """How many more of its tasks this cap lets out."""
        return (self.limit(demand, cap) - self.in_use[cap]) / demand.caps[cap] + 1e-9

    def follow(self, plan: Plan, now: float) -> None:
        for group_id, timing in plan.timings.items():
            if group_id in self.by_group and now < timing.lapses:
                self.by_group[group_id].timing = timing

    def steer(self, by_group: Mapping[int, Steering]) -> None:
        for demand in self.demands:
            demand.steering = None if demand.timing else by_group.get(demand.group.id)
        self.has_choice = any(steering.has_choice for steering in by_group.values())

    def available(self, demand: Demand) -> int:
        """How many of its tasks could be lent now."""
        if not demand.caps:
            return max(0, demand.ready)
        return max(0, int(min([demand.ready, *(self.allowed(demand, cap) for cap in demand.caps)])))

    def could_ever_lend(self, demand: Demand) -> bool:
        return all(amount <= self.limit(demand, cap) for cap, amount in demand.caps.items())

    def reserve(self, demand: Demand) -> None:
        """Keep what one of its tasks needs from those that come later, or several units would never be free at once."""
        for cap, amount in demand.group.needs.concurrency_limits.items():
            if self.allowed(demand, cap) < 1:
                self.in_use[cap] += amount
                self._reserved.append((cap, amount))

    def drop_reservations(self) -> None:
        """They hold within one pilot's deal. The next pilot may be unable to run what they were for."""
        while self._reserved:
            cap, amount = self._reserved.pop()
            self.in_use[cap] -= amount

    def take(self, demand: Demand, count: int) -> None:
        demand.ready -= count
        demand.lent += count
        self._use_caps(demand, count)

    def _use_caps(self, demand: Demand, count: int) -> None:
        for cap, amount in demand.caps.items():
            self.in_use[cap] += amount * count


def load_queue(tx: Tx, catalog: Catalog, *, draft: int | None = None) -> Queue:
    """All published work, or else all the tasks of one draft."""
    rows = _PUBLISHED.rows(tx) if draft is None else _DRAFTED.rows(tx, draft=draft)
    demands = [Demand(catalog.group(tx, group_id), *counts) for group_id, *counts in rows]
    capped = any(demand.group.needs.concurrency_limits for demand in demands)
    return Queue(demands, load_limits(tx) if capped else {})


def load_limits(tx: Tx) -> dict[str, float]:
    return {row.name: row.amount for row in tx.db.execute(concurrency_limits.select())}


def set_limit(tx: Tx, name: str, amount: float | None) -> None:
    tx.db.execute(concurrency_limits.delete().where(concurrency_limits.c.name == name.lower()))
    if amount is not None:
        tx.db.execute(concurrency_limits.insert().values(name=name.lower(), amount=amount))
