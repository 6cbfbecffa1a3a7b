"""A bundle's latest endings, and their rate."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import sqlalchemy as sa

from towline_broker.store.prepared import Prepared
from towline_broker.store.tables import IS_ENDING, attempts, events, tasks
from towline_broker.store.writer import Tx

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
_LATEST = Prepared(
    sa.select(_e.c.time, _e.c.idx, tasks.c.group_id, attempts.c.runtime, attempts.c.peak_memory)
    .select_from(_e.outerjoin(tasks, _IS_ITS_TASK).outerjoin(attempts, _IS_ITS_ATTEMPT))
    .order_by(_e.c.id.desc())
)


class Ending(NamedTuple):
    time: float
    idx: int
    group_id: int
    runtime: float
    peak_memory: int | None


def latest_endings(tx: Tx, bundle: int) -> list[Ending]:
    """Of tasks that ran, newest first."""
    return [each for each in map(Ending._make, _LATEST.rows(tx, bundle=bundle)) if each.runtime is not None]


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
