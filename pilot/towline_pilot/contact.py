"""How a pilot's calls to its broker have fared, and how long to wait for the next."""

from __future__ import annotations

import random


class Contact:
    def __init__(self, now: float, chance: random.Random) -> None:
        self.is_made = False  # whether the broker has ever answered
        self.in_flight = False
        self.failures = 0  # in a row
        self.last_error = ""
        self.sent_at = self.heard_at = self.retry_at = now
        self._chance = chance

    def silence(self, now: float) -> float:
        return now - self.heard_at

    def timeout(self, lease: float) -> float:
        """Longer after each failure, or a slow link would never get a large report through."""
        return max(2.0, lease / 3) * min(1 + self.failures, 4)

    def note_answer(self) -> None:
        # The broker may have renewed the lease at any moment since the request left.
        self.is_made, self.failures, self.heard_at = True, 0, self.sent_at

    def note_failure(self, error: str, lease: float, now: float) -> None:
        self.failures += 1
        self.last_error = error
        pause = min(0.05 * 2 ** min(self.failures, 10), 5.0, lease / 3)
        self.retry_at = now + pause * self._chance.uniform(0.5, 1.0)
