"""How long a task runs between two checkpoints."""

from __future__ import annotations

import time

from towline_wire.checkpoint_interval import FIRST_COST_SECONDS, USUAL_SECONDS, next_interval
from towline_wire.command import Checkpointing

# Slots are forks, so this is the pilot's start for them too.
_BORN = time.monotonic()
# The task does not wait for the upload, but the network and the broker bear it.
_LEAST_COST_SECONDS, _UPLOAD_BYTES_PER_SECOND = 1.0, 50e6


class Schedule:
    def __init__(self, rules: Checkpointing) -> None:
        given = rules.get("interval")
        self._fixed = given if isinstance(given, (int, float)) else None
        self._risks = rules.get("risks")
        self._cost: float | None = None

    def interval(self) -> float:
        if self._fixed or not self._risks:
            return self._fixed or USUAL_SECONDS
        return next_interval(self._cost or FIRST_COST_SECONDS, self._risks, time.monotonic() - _BORN)

    def note_cost(self, seconds: float, size: int) -> None:
        cost = max(seconds + size / _UPLOAD_BYTES_PER_SECOND, _LEAST_COST_SECONDS)
        self._cost = cost if self._cost is None else (cost + self._cost) / 2
