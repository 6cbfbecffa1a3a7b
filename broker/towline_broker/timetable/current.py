"""This process's plan for flexible work. It is never stored: any process can make it anew from the store."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from towline_broker.scheduling.demand import Demand
from towline_broker.scheduling.plan import Plan

# Plans take at most this share of the store's time, after a first burst.
_SHARE, _BURST_SECONDS = 0.05, 0.25
_SOONEST_SECONDS, _LATEST_SECONDS = 1.0, 10.0


@dataclass
class Timetable:
    plan: Plan = field(default_factory=Plan)
    made_at: float = -math.inf
    grounds: object = None  # what it was made from; while that stays equal, so would the plan
    seen: dict[int, int] = field(default_factory=dict)  # the tasks that each flexible group had
    speeds: dict[tuple[int, str], float] = field(default_factory=dict)  # last granted, by group id and site
    is_needed: bool = False  # flexible work was in the queue when it was last read
    _spent: float = 0.0

    def knows(self, demand: Demand) -> bool:
        return demand.ready + demand.lent <= self.seen.get(demand.group.id, 0)

    def is_due(self, flexible: Iterable[Demand], grounds: object, now: float) -> bool:
        age = abs(now - self.made_at)  # the clock may have been set back
        if self._spent - age * _SHARE > _BURST_SECONDS:
            return False
        has_changed = age >= (_LATEST_SECONDS if grounds == self.grounds else _SOONEST_SECONDS)
        return has_changed or now >= self.plan.review_at or not all(map(self.knows, flexible))

    def adopt(self, plan: Plan, flexible: Iterable[Demand], grounds: object, now: float, took: float) -> None:
        self._spent = max(0.0, self._spent - abs(now - self.made_at) * _SHARE) + took
        self.plan, self.made_at, self.grounds = plan, now, grounds
        self.seen = {demand.group.id: demand.ready + demand.lent for demand in flexible}
        self.speeds = {key: speed for key, speed in self.speeds.items() if key[0] in self.seen}
