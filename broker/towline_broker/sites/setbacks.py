"""What has lately gone wrong at a site, and so how long to leave it alone.

Under `run_as` each user has a record of their own, so that one's broken account holds up nobody else.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import sqlalchemy as sa

from towline_broker.store.tables import sites
from towline_broker.store.writer import Tx

_LONGEST_BACKOFF = 600.0
_FULL_SECONDS = 5.0
_STRIKES_OF_ONE_WAVE = 3


@dataclass(frozen=True)
class Setback:
    failures: int = 0  # allocations in a row that were refused or brought no pilot
    idle_starts: int = 0  # allocations in a row whose pilots took none of the tasks that they were sent for
    struck_at: float = 0.0
    retry_at: float = 0.0
    error: str | None = None  # of the latest of those
    shape: dict[str, Any] | None = None  # likewise
    full: str | None = None  # why the latest submission found no room


def setback_of(site: sa.Row[Any], user: str | None) -> Setback:
    return Setback(**site.setbacks.get(user or "", {}))


def strike(tx: Tx, allocation: sa.Row[Any], counter: Literal["failures", "idle_starts"], error: str) -> None:
    setback = _load(tx, allocation)
    strikes: Any = getattr(setback, counter)
    # Those that were submitted together say little more than the first of them.
    strikes += strikes < _STRIKES_OF_ONE_WAVE or allocation.created > setback.struck_at
    retry_at = tx.now + min(5.0 * 2 ** min(strikes - 1, 10), _LONGEST_BACKOFF)
    struck = replace(setback, error=error, retry_at=retry_at, shape=allocation.shape, full=None, **{counter: strikes})
    _save(tx, allocation, replace(struck, struck_at=tx.now))


def note_full(tx: Tx, allocation: sa.Row[Any], cause: str) -> None:
    _save(tx, allocation, replace(_load(tx, allocation), full=cause, retry_at=tx.now + _FULL_SECONDS))


def note_joined(tx: Tx, allocation: sa.Row[Any]) -> None:
    if (setback := _load(tx, allocation)).failures:
        _save(tx, allocation, Setback(idle_starts=setback.idle_starts))


def note_worked(tx: Tx, allocation: sa.Row[Any]) -> None:
    if (setback := _load(tx, allocation)).idle_starts:
        _save(tx, allocation, replace(setback, idle_starts=0))


def _load(tx: Tx, allocation: sa.Row[Any]) -> Setback:
    return setback_of(_row(tx, allocation), allocation.user)


def _save(tx: Tx, allocation: sa.Row[Any], setback: Setback) -> None:
    setbacks = _row(tx, allocation).setbacks | {allocation.user or "": asdict(setback)}
    tx.update(sites, allocation.site_id, setbacks=setbacks)


def _row(tx: Tx, allocation: sa.Row[Any]) -> sa.Row[Any]:
    return tx.db.execute(sa.select(sites.c.setbacks).where(sites.c.id == allocation.site_id)).one()
