"""How far a task may go past its requests. Files that ran under HTCondor often ask for a little too little."""

from __future__ import annotations

import math

from towline_wire.units import MB

_MEMORY_STEP = 128 * MB  # HTCondor rounds requests up to this


def memory_allowance(request: int) -> float:
    return max(math.ceil(request / _MEMORY_STEP) * _MEMORY_STEP, request + request // 10) if request else math.inf


def disk_allowance(request: int) -> float:
    """By default HTCondor does not enforce request_disk at all, so this only stops a task that is far out."""
    return max(2 * request, request + 32 * MB) if request else math.inf
