"""What users read about duplicates."""

from typing import Any

import sqlalchemy as sa

from towline_broker.duplicates.copies import IS_OPEN
from towline_broker.store.duplicate_tables import duplicates
from towline_broker.store.tables import pilots
from towline_broker.store.writer import Tx

_d = duplicates.c
_MEASURES = ("outcome", "runtime", "exit_code", "signal", "cpu_time", "peak_memory")
_ALL = (
    sa.select(*_d["idx", "attempt", "reason", "started", "took_over", "result"], *pilots.c["site", "host"])
    .join(pilots, pilots.c.id == _d.pilot_id)
    .where(_d.bundle_id == sa.bindparam("bundle"), _d.idx >= sa.bindparam("first"), _d.idx < sa.bindparam("stop"))
    .order_by(_d.idx, _d.grant)
)


def duplicates_of(tx: Tx, bundle: int, indexes: range) -> dict[int, list[dict[str, Any]]]:
    """By index, oldest first. One that took over is measured as the attempt after the one that it is `of`."""
    found: dict[int, list[dict[str, Any]]] = {}
    for row in tx.db.execute(_ALL, {"bundle": bundle, "first": indexes.start, "stop": indexes.stop}):
        state = "took over" if row.took_over else "ended" if row.result else "running" if row.started else "starting"
        entry = {"of": row.attempt, "state": state, "reason": row.reason, "site": row.site, "host": row.host}
        measures = {name: (row.result or {}).get(name) for name in _MEASURES}
        found.setdefault(row.idx, []).append({**entry, "started": row.started, **measures})
    return found


def has_open(tx: Tx, bundle: int) -> bool:
    return tx.db.scalar(sa.select(1).where(IS_OPEN, _d.bundle_id == bundle).limit(1)) is not None
