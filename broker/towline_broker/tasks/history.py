"""Where and under whose account each attempt of a task ran, and what it has saved."""

from typing import Any

import sqlalchemy as sa

from towline_broker.duplicates.listing import duplicates_of
from towline_broker.energy.amounts import figures
from towline_broker.energy.listing import energy_of
from towline_broker.store.tables import allocations, attempts, pilots, placements
from towline_broker.store.writer import Tx
from towline_broker.tasks import checkpoints

_MOST_ATTEMPTS = 1000

ACCOUNT = pilots.c.account
# A pilot that somebody started in a batch job of their own has no allocation.
JOB_ID = sa.func.coalesce(
    sa.select(allocations.c.job_id).where(allocations.c.id == pilots.c.allocation_id).scalar_subquery(),
    pilots.c.job_id,
).label("job_id")


def task_history(tx: Tx, bundle: int, index: int) -> dict[str, Any]:
    measures = attempts.c["number", "started", "outcome", "runtime", "exit_code", "signal", "cpu_time", "peak_memory"]
    latest = sa.select(*measures, *attempts.c["gpu_clock", "clock_refusal", "energy"])
    latest = latest.where(attempts.c.bundle_id == bundle, attempts.c.idx == index)
    found = tx.db.execute(latest.order_by(attempts.c.number.desc()).limit(_MOST_ATTEMPTS)).mappings().all()
    listed = {row["number"]: {**row, **figures(energy_of(row)), "places": []} for row in reversed(found)}
    places = (
        sa.select(placements.c.attempt, pilots.c.site, pilots.c.host, ACCOUNT, JOB_ID, placements.c.cpus)
        .join(pilots, pilots.c.id == placements.c.pilot_id)
        .where(placements.c.bundle_id == bundle, placements.c.idx == index)
        .where(placements.c.attempt >= min(listed, default=0))
        .order_by(placements.c.attempt, placements.c.position)
    )
    for place in map(dict, tx.db.execute(places).mappings()):
        listed[place.pop("attempt")]["places"].append(place)
    duplicates = duplicates_of(tx, bundle, range(index, index + 1)).get(index, [])[-_MOST_ATTEMPTS:]
    return {"attempts": list(listed.values()), "duplicates": duplicates, "checkpoint": _checkpoint(tx, bundle, index)}


def _checkpoint(tx: Tx, bundle: int, index: int) -> dict[str, Any] | None:
    latest = checkpoints.find(tx, bundle, index)
    if not (latest and latest.archives):
        return None
    size = sum(payload.get("size", 0) for payload in latest.archives)
    return {"number": latest.number, "saved": latest.saved, "size": size}
