"""How a bundle's latest tasks went: their run times and memory, their rate, and a finishing time from that rate."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.store.tables import IS_ENDING, attempts, events, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks.counts import state_counts
from towline_core.lifecycle import ACTIVE_LABELS

_SAMPLE = 500
_RECENT_SECONDS = 300.0
_RECENT_RUNTIMES = 3
_FEWEST_FOR_A_RATE = 3
_STILL_GOING_SECONDS = 5.0  # tasks may be too short ever to be seen running

_e = (
    sa.select(*events.c["id", "bundle_id", "idx", "time", "attempt"])
    .where(events.c.bundle_id == sa.bindparam("bundle"), IS_ENDING)
    .order_by(events.c.id.desc())
    .limit(_SAMPLE)
    .subquery()
)
_IS_ITS_TASK = (tasks.c.bundle_id == _e.c.bundle_id) & (tasks.c.idx == _e.c.idx)
_IS_ITS_ATTEMPT = (
    (attempts.c.bundle_id == _e.c.bundle_id) & (attempts.c.idx == _e.c.idx) & (attempts.c.number == _e.c.attempt)
)
_LATEST = (
    sa.select(_e.c.time, _e.c.idx, tasks.c.group_id, attempts.c.runtime, attempts.c.peak_memory)
    .select_from(_e.outerjoin(tasks, _IS_ITS_TASK).outerjoin(attempts, _IS_ITS_ATTEMPT))
    .order_by(_e.c.id.desc())
)


def pace(tx: Tx, broker: Broker, bundle: int) -> dict[str, Any]:
    ended = [row for row in tx.db.execute(_LATEST, {"bundle": bundle}) if row.runtime is not None]
    states = state_counts(tx, bundle)
    left = sum(count for state, count in states.items() if state in ACTIVE_LABELS)
    rate = recent_rate([(row.time, row.runtime) for row in ended], states.get("running", 0), tx.now) if left else None
    groups = [broker.catalog.group(tx, group_id) for group_id in {row.group_id for row in ended}]
    templates = [template for _, template, _ in broker.catalog.items(tx, bundle, [row.idx for row in ended[:1]])]
    limit = templates[0].sections["command"].get("max_runtime") if templates else None
    last = max((row.time for row in ended), default=None)
    return {
        "last_ended": last,
        "rate": rate,
        "finish": last + left / rate if last and rate else None,
        "runtimes": [round(row.runtime, 3) for row in ended],
        "memory": [row.peak_memory for row in ended if row.peak_memory],
        "requested_memory": max((group.resources.memory for group in groups), default=0) or None,
        "expected_runtime": max((group.needs.expected_runtime or 0 for group in groups), default=0) or None,
        "max_runtime": limit if isinstance(limit, int | float) else None,  # else it differs between tasks
    }


def recent_rate(endings: Sequence[tuple[float, float]], running: int, now: float) -> float | None:
    """Tasks a second, from the latest endings' times and run times.

    It counts from one ending to another, so that it does not sink between two waves of long tasks.
    """
    if not endings or not (running or max(endings)[0] > now - _STILL_GOING_SECONDS):
        return None
    typical = fmean(runtime for _, runtime in endings)
    horizon = now - max(_RECENT_SECONDS, _RECENT_RUNTIMES * typical)
    recent = [(time, runtime) for time, runtime in endings if time > horizon]
    if len(recent) < _FEWEST_FOR_A_RATE:
        return None
    began = min(time - runtime for time, runtime in recent)
    is_cut = len(recent) == _SAMPLE
    before = min(recent)[0] if is_cut else max((time for time, _ in endings if time <= horizon), default=began)
    seconds = max(recent)[0] - max(began, before)
    if is_cut and seconds < typical:
        return running / typical or None  # the sample is only the end of one wave
    return len(recent) / seconds if seconds > 0 else None
