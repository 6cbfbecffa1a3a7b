"""Add to a group's counts of tasks by state, and to what it has used."""

from collections.abc import Mapping

import sqlalchemy as sa

from towline_broker.store.prepared import Prepared
from towline_broker.store.tables import task_groups
from towline_broker.store.writer import Tx
from towline_core.lifecycle import State

# A state's number is the index of its count.
TALLIES = (*(state.label for state in State), "ready", "attempts", "core_seconds", "cpu_seconds", "gpu_seconds")
_ADD_TALLIES = Prepared(
    task_groups.update()
    .where(task_groups.c.id == sa.bindparam("group"))
    .values({name: task_groups.c[name] + sa.bindparam(f"more_{name}") for name in TALLIES})
)
_NO_TALLIES = {f"more_{name}": 0 for name in TALLIES}


def add_tallies(tx: Tx, group_id: int, **more: int) -> None:
    """For tasks that are added or lent set-wise, without being loaded."""
    add_all_tallies(tx, {group_id: more})


def add_all_tallies(tx: Tx, by_group: Mapping[int, Mapping[str, float]]) -> None:
    rows = [
        {"group": group_id, **_NO_TALLIES, **{f"more_{name}": amount for name, amount in more.items()}}
        for group_id, more in by_group.items()
    ]
    _ADD_TALLIES.run_for_each(tx, rows)
