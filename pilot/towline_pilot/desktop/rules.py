"""When a desktop must rest. No I/O: what was seen comes in as values."""

from __future__ import annotations

import math
import time
from collections import deque
from typing import NamedTuple

from towline_pilot.desktop.hours import Hours

# A brief spike is no reason to throw work away, and a brief lull is none to start it.
_LOAD_SAMPLES = 3
_CALM_SECONDS = 60.0


class Signs(NamedTuple):
    idle: float | None  # seconds since a person's last input; None if nobody is logged in
    on_battery: bool
    load: float  # the percentage of all CPUs that other programs use


class Rules:
    def __init__(self, hours: Hours | None, idle_after: float, max_load: float) -> None:
        self._hours = hours
        self._idle_after = idle_after
        self._max_load = max_load
        self._loads: deque[float] = deque([0.0] * _LOAD_SAMPLES, _LOAD_SAMPLES)
        self._loaded_at = -math.inf

    def reason_to_rest(self, signs: Signs, now: float, local_time: time.struct_time) -> str | None:
        self._loads.append(min(signs.load, 100.0))
        if min(self._loads) > self._max_load:
            self._loaded_at = now
        if self._hours and not self._hours.include(local_time):
            return f"it works only {self._hours}"
        if signs.on_battery:
            return "it is on battery"
        if signs.idle is None:
            return None
        if max(signs.idle, 0.0) < self._idle_after:
            return "its owner is using it"
        return "its owner's programs keep it busy" if now - self._loaded_at < _CALM_SECONDS else None
