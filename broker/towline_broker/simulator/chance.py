"""Random quantities. Each thing has a stream of its own, so every policy meets the same work, deaths and weather."""

import math
from dataclasses import dataclass
from functools import cached_property
from random import Random


def stream(seed: int, *names: object) -> Random:
    return Random(repr((seed, *names)))


def around_one(random: Random, deviation: float) -> float:
    """Log-normal, with a mean of 1."""
    variance = math.log1p(deviation**2)
    return random.lognormvariate(-variance / 2, math.sqrt(variance))


@dataclass(frozen=True)
class Between:
    """Any value in the range is as likely as any other."""

    low: float
    high: float

    @property
    def mean(self) -> float:
        return (self.low + self.high) / 2

    def draw(self, random: Random) -> float:
        return random.uniform(self.low, self.high)

    def draw_whole(self, random: Random) -> int:
        return random.randint(round(self.low), round(self.high))


@dataclass(frozen=True)
class LogNormal:
    mean: float
    deviation: float

    def draw(self, random: Random) -> float:
        return self.mean * around_one(random, self.deviation / self.mean)


@dataclass(frozen=True)
class Weibull:
    """For lifetimes. With a deviation as large as the mean, deaths strike at any age alike."""

    mean: float
    deviation: float

    def draw(self, random: Random) -> float:
        return random.weibullvariate(self.mean / math.gamma(1 + 1 / self._shape), self._shape)

    @cached_property
    def _shape(self) -> float:
        low, high = 0.1, 1000.0
        for _ in range(60):
            shape = math.sqrt(low * high)
            variance = math.gamma(1 + 2 / shape) / math.gamma(1 + 1 / shape) ** 2 - 1
            low, high = (shape, high) if variance > (self.deviation / self.mean) ** 2 else (low, shape)
        return low


Spread = Between | LogNormal | Weibull
ZERO = Between(0.0, 0.0)
