"""What is simulated: sites as the broker is told of them, how they really behave, and the work that arrives."""

from dataclasses import dataclass, field
from typing import NamedTuple

from towline_broker.scheduling.layouts import lay_out
from towline_broker.scheduling.offers import Offer, Terms, shape_offer
from towline_broker.simulator.chance import ZERO, Between, Spread
from towline_broker.tasks.needs import Needs
from towline_core.forecast import Forecast
from towline_core.site import Shape, SiteSpec
from towline_wire.resources import Resources

HOUR, DAY = 3600.0, 86400.0
# A midnight in UTC, which is every site's local time.
START = 1_900_022_400.0
EVERYONE = Terms(users=None, trusted=True)
_USUAL_SLACK = Between(8 * HOUR, 24 * HOUR)


class Grid(NamedTuple):
    mean: float  # g/kWh
    daily: float = 0.0  # how far it swings each day, as a share of the mean
    drift: float = 0.0  # how far it wanders besides


class ForecastError(NamedTuple):
    """Deviations a day ahead, as shares of the true value."""

    carbon: float = 0.0
    renewable: float = 0.0


@dataclass(frozen=True)
class Behaviour:
    """The broker is told none of this."""

    queue_wait: Spread = ZERO
    lifetime: Spread | None = None
    staging: Spread = ZERO
    carbon: Grid | None = None
    solar: float = 0.0  # watts at noon under a clear sky
    wind: float = 0.0  # watts in a strong wind
    recorded: Forecast | None = None  # in place of those three
    forecast_error: ForecastError = field(default_factory=ForecastError)


@dataclass(frozen=True, eq=False)
class Site:
    spec: SiteSpec
    really: Behaviour

    def offers(self) -> dict[Shape, Offer]:
        return {shape: shape_offer(self.spec, shape, EVERYONE, None) for shape in self.spec.shapes}

    def capacity(self, resource: str) -> float:
        """How many `cpus` or `gpus` Towline can hold here at once."""
        return float(self.spec.max_allocations * max(getattr(s, resource) * s.nodes for s in self.spec.shapes))


class Part(NamedTuple):
    needs: Needs
    tasks: Between
    expected_runtime: Spread
    runtime_error: float = 0.0


@dataclass(frozen=True)
class Source:
    """One bundle at a set time, or with a `share` a stream of them that arrive at random."""

    parts: tuple[Part, ...]
    at: float = 0.0
    share: float | None = None  # of the scenario's utilisation
    user: str = "user"
    staged: bool = False  # each pilot must first stage its data
    finish_by: Spread | None = None  # after its submission
    optimize: str | None = None
    duplicate_stragglers: bool = False
    checkpoint_cost: float | None = None  # its tasks save their state, which stops them for so long


class Job(NamedTuple):
    """Of a trace."""

    at: float
    runtime: float
    processors: int
    user: str


@dataclass(frozen=True)
class Trace:
    jobs: tuple[Job, ...]
    runtime_error: float = 0.2  # of the `expected_runtime` that each job states
    flexible: float = 0.0  # the share of jobs that may wait
    slack: Spread = _USUAL_SLACK  # from when such a job could end at the earliest, to its deadline


@dataclass(frozen=True)
class Scenario:
    name: str
    sites: tuple[Site, ...]
    sources: tuple[Source, ...] = ()
    trace: Trace | None = None
    description: str = ""
    policies: tuple[str, ...] = ("run-now", "towline")
    duration: float | None = None  # for how long work arrives
    utilisation: tuple[float, ...] = ()  # each is a case of its own
    notes: tuple[str, ...] = ()  # what was left out in reading it

    @property
    def start(self) -> float:
        return max((site.really.recorded.times[0] for site in self.sites if site.really.recorded), default=START)

    @property
    def has_deadlines(self) -> bool:
        return any(source.finish_by for source in self.sources) or bool(self.trace and self.trace.flexible)

    @property
    def resource(self) -> str:
        """What utilisation is reckoned in."""
        needs_gpus = any(part.needs.gpus for source in self.sources for part in source.parts)
        return "gpus" if needs_gpus else "cpus"

    @property
    def capacity(self) -> float:
        return sum(site.capacity(self.resource) for site in self.sites)


def parts_on(needs: Needs, offer: Offer) -> list[Resources]:
    """What one task takes on each of its nodes."""
    return [needs.resources(ranks) for ranks in lay_out(needs, offer)] or [needs.resources()]
