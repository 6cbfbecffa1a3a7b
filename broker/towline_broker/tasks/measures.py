"""A pilot may report any number. What is kept must fit the store, the sums and every listing."""

import math
from typing import Any

_MOST_SECONDS = 1e12
_MOST = {"runtime": _MOST_SECONDS, "cpu_time": _MOST_SECONDS, "peak_memory": 2**62, "peak_disk": 2**62}
_MOST_CODE = 2**31 - 1


def bounded(result: dict[str, Any]) -> dict[str, Any]:
    for name, most in _MOST.items():
        if name in result and not 0 <= result[name] <= most:
            result[name] = most if result[name] > most else 0
    for name in ("exit_code", "signal"):
        if abs(result.get(name) or 0) > _MOST_CODE:
            result[name] = _MOST_CODE
    return result


def past(at: float, now: float) -> float:
    """A moment that was worked out from a pilot's durations."""
    return now if math.isnan(at) else min(max(at, 0.0), now)
