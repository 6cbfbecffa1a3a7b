"""The energy of one bundle, and of each of its tasks. Attempts count once they have ended."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from towline_broker.energy.amounts import Energy, figures, total
from towline_broker.store.duplicate_tables import duplicates
from towline_broker.store.tables import attempts
from towline_broker.store.usage_tables import DAY, tallies
from towline_broker.store.writer import Tx


def energy_of(attempt: Mapping[Any, Any]) -> Energy:
    if attempt.get("energy"):
        return Energy(*json.loads(attempt["energy"]))
    return Energy(unmetered_seconds=attempt.get("outcome") is not None)


def bundle_energy(tx: Tx, bundle: sa.Row[Any]) -> dict[str, Any]:
    its_days = (
        tallies.c.period == DAY,
        tallies.c.number >= int(bundle.touched // DAY),
        tallies.c.bundle_id == bundle.id,
    )
    sums = (sa.func.coalesce(sa.func.sum(tallies.c[name]), 0.0) for name in Energy._fields)
    return figures(Energy(*tx.db.execute(sa.select(*sums).where(*its_days)).one()))


def task_usage(tx: Tx, bundle: int, indexes: range) -> list[dict[str, Any]]:
    """Of the tasks that have run, each with all its attempts and duplicates."""

    def in_page(table: sa.Table) -> tuple[sa.ColumnElement[bool], ...]:
        return table.c.bundle_id == bundle, table.c.idx >= indexes.start, table.c.idx < indexes.stop

    runs: defaultdict[int, list[Mapping[Any, Any]]] = defaultdict(list)
    ended = sa.select(*attempts.c["idx", "outcome", "runtime", "cpu_time", "energy"]).where(*in_page(attempts))
    for row in tx.db.execute(ended.where(attempts.c.outcome.is_not(None))).mappings():
        runs[row["idx"]].append(row)
    for index, result in tx.db.execute(sa.select(*duplicates.c["idx", "result"]).where(*in_page(duplicates))):
        if result and result["outcome"] != "returned":
            runs[index].append(result)
    return [
        {"index": index, "attempts": len(its)}
        | {name: round(sum(run.get(name) or 0.0 for run in its), 5) for name in ("runtime", "cpu_time")}
        | figures(total(map(energy_of, its)))
        for index, its in sorted(runs.items())
    ]
