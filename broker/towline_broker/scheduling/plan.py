"""What the planner has decided for flexible groups. Granting and provisioning obey it, and `why` explains it."""

import math
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, slots=True)
class Start:
    """Leave for a group's tasks to start at one site."""

    lanes: int  # how many may run there at a time, with those that already do
    new_lanes: int  # how many of those were not in use when the plan was made
    speed: float = 1.0  # at the GPU clock that was chosen, as a share of that at full clock
    not_before: float = 0.0  # its allocations may be asked for at once, but its tasks wait for this time
    spared: frozenset[int | None] = frozenset()  # allocations that are to run empty, or are meant for other tasks


@dataclass(frozen=True, slots=True)
class Wait:
    """When and where the first of the tasks that are kept back should start."""

    until: float
    site: str
    # Power is cleaner then; or it is clean now, but the site's own supply is used up; or there is no room before.
    cause: Literal["carbon", "supply", "room"]
    carbon_now: float  # g/kWh over a task's run, at the best site
    carbon_then: float
    last_start: float  # of any of them


@dataclass(frozen=True, slots=True)
class Timing:
    """One group's part of a plan. It counts what must stay, so it holds however often the queue is read afresh."""

    kept: int  # of its ready tasks, how many are to wait
    starts: dict[str, Start | None]  # None: not there, for now. A site that is not named is not restricted.
    lapses: float  # the latest safe start. From then on it restricts nothing, even if no new plan has come.
    wait: Wait | None = None


@dataclass(frozen=True)
class Plan:
    timings: dict[int, Timing] = field(default_factory=dict)  # by group; one that has none runs as plain work does
    pressed: frozenset[int] = frozenset()  # the groups that have none because their deadline leaves no choice
    review_at: float = math.inf  # plan again by then, and whenever work arrives or ends
