"""What is known of one shape at one site, worked out from plain observations."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from towline_broker.lifetimes.fading import median, weight
from towline_broker.lifetimes.survival import Life, Survival, fit_survival

# Staging that is quicker than this is not worth steering by.
SLOW_STAGING = 10.0
# Nor is a wait that is shorter than this.
SHORT_WAIT = 60.0
# Fewer allocations say nothing of a queue.
_FEWEST_WAITS = 3


class Queueing(NamedTuple):
    """From asking for an allocation to its first pilot. One that was cancelled, or still waits, is censored."""

    seconds: float
    started: bool
    ended: float  # or now, while it waits


class Fetch(NamedTuple):
    """A pilot got a large input or an image that it did not have."""

    key: str  # as in `Needs.bulky`
    seconds: float
    ended: float


class Wait(NamedTuple):
    seconds: float  # the median
    is_lower_bound: bool  # most were given up, or still wait
    allocations: int


@dataclass(frozen=True)
class Staging:
    """It depends on the data as much as on the site, so data that no pilot has fetched here counts for nothing."""

    by_key: Mapping[str, float] = field(default_factory=dict)
    fetches: int = 0

    @property
    def is_slow(self) -> bool:
        return sum(self.by_key.values()) >= SLOW_STAGING

    def seconds(self, keys: Iterable[str], cached: Collection[str] = ()) -> float:
        """For a pilot to get those that it lacks, one after another."""
        return sum(self.by_key.get(key, 0.0) for key in keys if key not in cached)


@dataclass(frozen=True, eq=False)
class Estimate:
    survival: Survival = field(default_factory=Survival)
    staging: Staging = field(default_factory=Staging)
    wait: Wait | None = None
    pilots: int = 0
    deaths: int = 0


def estimate(
    lives: Iterable[Life], queueings: Iterable[Queueing], fetches: Iterable[Fetch], now: float
) -> Estimate | None:
    """None without history."""
    recent = [life for life in lives if weight(life.ended, now)]
    wait, staging = _wait(queueings, now), _staging(fetches, now)
    if not (recent or wait or staging.fetches):
        return None
    return Estimate(fit_survival(recent, now), staging, wait, len(recent), sum(life.died for life in recent))


def _wait(queueings: Iterable[Queueing], now: float) -> Wait | None:
    """Kaplan and Meier's estimate, in which a wait that was cut short counts for as long as it lasted."""
    waits = sorted((each.seconds, not each.started, share) for each in queueings if (share := weight(each.ended, now)))
    if len(waits) < _FEWEST_WAITS:
        return None
    at_risk, waiting = sum(share for _, _, share in waits), 1.0
    for seconds, is_censored, share in waits:
        if not is_censored:
            waiting *= 1 - share / max(at_risk, share)
            if waiting <= 0.5:
                return Wait(seconds, False, len(waits))
        at_risk -= share
    return Wait(median((seconds, share) for seconds, _, share in waits), True, len(waits))


def _staging(fetches: Iterable[Fetch], now: float) -> Staging:
    by_key: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for fetch in fetches:
        if share := weight(fetch.ended, now):
            by_key[fetch.key].append((fetch.seconds, share))
    return Staging({key: median(times) for key, times in by_key.items()}, sum(map(len, by_key.values())))
