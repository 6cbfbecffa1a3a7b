"""What the owner of a machine says of its power, in variables such as TOWLINE_WATTS."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, cast

from towline_pilot.log import log
from towline_wire.power import Statement

VARIABLES = {key: f"TOWLINE_{key.upper()}" for key in Statement.__annotations__}
_MOST = 1e6


def read_statement(environ: Mapping[str, str], cpus: int) -> Statement:
    """The owner speaks of the whole machine, and the pilot of its own CPUs."""
    stated: dict[str, Any] = {}
    for key, name in VARIABLES.items():
        if text := environ.get(name):
            if value := _positive(text):
                stated[key] = value * (min(1.0, cpus / (os.cpu_count() or 1)) if key in ("watts", "idle_watts") else 1)
            else:
                log(f"ignoring {name}={text}, which must be a number above 0 with no unit, such as 65 or 0.25")
    return cast(Statement, stated)


def _positive(text: str) -> float | None:
    try:
        return float(text) if 0 < float(text) <= _MOST else None
    except ValueError:
        return None
