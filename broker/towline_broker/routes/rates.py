"""How often callers may ask, and how much of their requests the broker holds in memory at once."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from towline_core.errors import TowlineError

# A caller who has been quiet may spend this many seconds' worth of requests at once.
_BURST_SECONDS = 10.0


class TooFastError(TowlineError):
    """Nothing was done, and the same request may be sent again after `retry_after` seconds."""

    def __init__(self, cause: str, *, fix: str, retry_after: int = 1) -> None:
        super().__init__(cause, fix=fix)
        self.retry_after = retry_after


class Bucket:
    """A token bucket. The time comes in as a value."""

    def __init__(self, rate: float, now: float) -> None:
        self.rate = rate
        self._level = self._size = max(1.0, rate * _BURST_SECONDS)
        self._filled_at = now

    def seconds_until(self, cost: float, now: float) -> float:
        """Zero if it holds that much now."""
        if self.rate == math.inf:
            return 0.0
        self._level = min(self._size, self._level + (now - self._filled_at) * self.rate)
        self._filled_at = now
        return max(0.0, cost - self._level) / self.rate

    def spend(self, cost: float) -> None:
        self._level -= cost

    def refund(self, cost: float) -> None:
        self._level += cost


class Allowance:
    """What one user, or that user's pilots or site agents, may ask for."""

    def __init__(self, whose: str, rate: float, most_held: int, now: float) -> None:
        self._whose = whose
        self._bucket = Bucket(rate, now)
        self._room = most_held

    def spend(self, cost: float, now: float) -> None:
        if seconds := self._bucket.seconds_until(cost, now):
            cause = f"too many requests from {self._whose}: the broker allows {self._bucket.rate:g} a second"
            fix = "Ask less often, or ask its admin to raise `towline broker --max-request-rate`."
            raise TooFastError(cause, fix=fix, retry_after=math.ceil(seconds))
        self._bucket.spend(cost)

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Book a whole body before any of it is read, so that several cannot each get half way."""
        if size > self._room:
            raise TooFastError(f"too many large requests from {self._whose} at once", fix="Send fewer at a time.")
        self._room -= size
        try:
            yield
        finally:
            self._room += size
