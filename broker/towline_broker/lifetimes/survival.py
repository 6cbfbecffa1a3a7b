"""How long pilots last before they are taken away: a death rate that may change with their age."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple

from towline_broker.lifetimes.fading import weight

# So many incidents are put down to bad luck.
_FORGIVEN = 2.0
# Deaths this close together are one incident, such as an outage. The share is of the pilot's life.
_INCIDENT_SECONDS, _INCIDENT_SHARE = 30.0, 0.05
# The gain in log-likelihood for which the rate may change at some age. Chance gives it about once in a hundred.
_TELLING = 7.0
_MOST_HALVINGS = 3
# The rate changes a little before a death, or pilots that all die at one age would have an infinite rate.
_JUST_BEFORE = 0.98
_SHORTEST_LIFE = 0.1


class Life(NamedTuple):
    """One that did not die is censored: it shows only that a pilot can last so long."""

    seconds: float
    died: bool
    ended: float  # or now, while it lives


@dataclass(frozen=True)
class Survival:
    """From each age on, the deaths per second. The default is a pilot that lasts until its wall time."""

    ages: tuple[float, ...] = (0.0,)
    rates: tuple[float, ...] = (0.0,)

    @property
    def is_mortal(self) -> bool:
        return any(self.rates)

    def rate(self, age: float) -> float:
        return self.rates[max(0, bisect_right(self.ages, age) - 1)]

    def chance(self, age: float, seconds: float) -> float:
        """That a pilot of this age lasts so much longer."""
        return math.exp(self._risk_until(age) - self._risk_until(age + seconds))

    def mean_left(self, age: float = 0.0, limit: float = math.inf) -> float:
        """How much longer a pilot of this age lasts on average, if it leaves after `limit` anyway."""
        total, alive = 0.0, 1.0
        for rate, span in self._spans(age, limit):
            total += alive * (-math.expm1(-rate * span) / rate if rate else span)
            alive *= math.exp(-rate * span) if rate else 1.0
            if not alive:
                break
        return total

    @cached_property
    def _risks(self) -> list[float]:
        """The rate summed from birth to each of the ages."""
        spans = (end - start for start, end in pairwise(self.ages))
        return list(accumulate(map(mul, self.rates, spans), initial=0.0))

    def _risk_until(self, age: float) -> float:
        piece = bisect_right(self.ages, age) - 1
        return self._risks[piece] + (self.rates[piece] and self.rates[piece] * (age - self.ages[piece]))

    def _spans(self, age: float, seconds: float) -> Iterator[tuple[float, float]]:
        for start, end, rate in zip(self.ages, (*self.ages[1:], math.inf), self.rates, strict=True):
            if (span := min(end, age + seconds) - max(start, age)) > 0:
                yield rate, span


class _Mark(NamedTuple):
    """An age, with the deaths before it and the time that pilots have lived before it."""

    age: float
    deaths: float
    lived: float


def fit_survival(lives: Iterable[Life], now: float) -> Survival:
    weighted = [(life, share) for life in lives if (share := weight(life.ended, now))]
    incidents = _incidents([each for each in weighted if each[0].died])
    if incidents <= _FORGIVEN:
        return Survival()
    marks = _marks(sorted((max(life.seconds, _SHORTEST_LIFE), life.died, share) for life, share in weighted))
    edges = [marks[0], *_changes(marks, incidents / marks[-1].deaths, _MOST_HALVINGS), marks[-1]]
    belief = 1 - _FORGIVEN / incidents
    rates = (belief * _rate(start, end) for start, end in pairwise(edges))
    return Survival(tuple(edge.age for edge in edges[:-1]), tuple(rates))


def _incidents(deaths: list[tuple[Life, float]]) -> float:
    total, began = 0.0, -math.inf
    for life, share in sorted(deaths, key=lambda each: each[0].ended):
        if life.ended - began > min(_INCIDENT_SECONDS, _INCIDENT_SHARE * life.seconds):
            total, began = total + share, life.ended
    return total


def _marks(lives: list[tuple[float, bool, float]]) -> list[_Mark]:
    """At birth, at each age where the rate might change, and at the end of the longest life."""
    ages = {age for seconds, died, _ in lives if died for age in (_JUST_BEFORE * seconds, seconds)}
    marks, deaths, lived, passed = [], 0.0, 0.0, 0
    alive = sum(share for _, _, share in lives)
    for age in sorted({0.0, lives[-1][0], *ages}):
        while passed < len(lives) and lives[passed][0] <= age:
            seconds, died, share = lives[passed]
            deaths, lived, alive, passed = deaths + died * share, lived + seconds * share, alive - share, passed + 1
        marks.append(_Mark(age, deaths, lived + age * max(alive, 0.0)))
    return marks


def _changes(marks: list[_Mark], independence: float, halvings: int) -> list[_Mark]:
    """The ages at which the rate plainly changes. Where deaths strike at random there are none."""
    first, last = marks[0], marks[-1]
    fits = [
        (_fit(first, mark) + _fit(mark, last), place)
        for place, mark in enumerate(marks)
        if first.age < _JUST_BEFORE * mark.age and mark.age <= _JUST_BEFORE * last.age
        if first.lived < mark.lived < last.lived
    ]
    if not (halvings and fits):
        return []
    fit, place = max(fits)
    if (fit - _fit(first, last)) * independence < _TELLING:
        return []
    before, after = (_changes(part, independence, halvings - 1) for part in (marks[: place + 1], marks[place:]))
    return [*before, marks[place], *after]


def _rate(start: _Mark, end: _Mark) -> float:
    return (end.deaths - start.deaths) / (end.lived - start.lived)


def _fit(start: _Mark, end: _Mark) -> float:
    """The log-likelihood of one rate between two ages, less a term that every division of them shares."""
    deaths = end.deaths - start.deaths
    return deaths * math.log(_rate(start, end)) if deaths > 0 else 0.0
