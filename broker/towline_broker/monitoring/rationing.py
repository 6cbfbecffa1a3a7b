"""How many entries about single tasks the log takes, so that a million failures cannot fill a disk."""

from collections import Counter

PERIOD_SECONDS = 60.0
FOR_A_BUNDLE, FOR_ALL = 10, 100


class Ration:
    def __init__(self) -> None:
        self._began = 0.0
        self._given: Counter[int] = Counter()
        self._left = FOR_ALL
        self._refused = 0

    def take(self, bundle: int) -> bool:
        if not self._left or self._given[bundle] >= FOR_A_BUNDLE:
            self._refused += 1
            return False
        self._given[bundle] += 1
        self._left -= 1
        return True

    def renew(self, now: float) -> int:
        """If the period is over, begins another, and gives how many entries the last one refused."""
        if abs(now - self._began) < PERIOD_SECONDS:  # the clock may have been set back
            return 0
        refused, self._refused = self._refused, 0
        self._began, self._given, self._left = now, Counter(), FOR_ALL
        return refused
