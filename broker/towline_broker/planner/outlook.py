"""What the planner is told, besides the queue."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from towline_broker.scheduling.demand import Demand
from towline_broker.scheduling.offers import Offer
from towline_broker.scheduling.pool import Session
from towline_broker.tasks.catalog import Group
from towline_core.forecast import Forecast
from towline_core.site import Shape, SiteSpec

# The work that came in this time is taken to come again.
REMEMBERED_SECONDS = 3 * 86400.0


@dataclass(frozen=True, slots=True)
class Running:
    """Tasks of one group, plain or flexible, that began at about the same time. One that spans nodes counts once."""

    group: Group
    count: int
    started: float
    speed: float = 1.0
    allocation_ids: Collection[int | None] = ()


@dataclass(frozen=True)
class SiteOutlook:
    """A site that is open for work."""

    spec: SiteSpec
    offers: Mapping[Shape, Offer]
    forecast: Forecast | None = None
    running: Sequence[Running] = ()
    pilots: Sequence[Session] = ()  # that work
    queue_wait: float = 0.0  # from asking for an allocation until its pilot works
    proven_allocations: int | None = None  # the most that it has run at once. None: it gives all that it is asked for.


@dataclass(frozen=True)
class Outlook:
    sites: Sequence[SiteOutlook]
    # For a bundle, the groups that wait for it, each with its waiting tasks as `ready`.
    dependants: Mapping[int, Sequence[Demand]] = field(default_factory=dict)
    # What was submitted over the last `remembered` seconds, ended or not, each group with all its tasks as `ready`.
    # As much again is expected.
    recent: Sequence[Demand] = ()
    remembered: float = 0.0
