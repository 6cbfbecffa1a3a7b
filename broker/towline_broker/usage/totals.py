"""What each user has used in all, and their standing for fair share."""

from typing import Any

import sqlalchemy as sa

from towline_broker.accounts import Caller
from towline_broker.scheduling.shares import load_shares
from towline_broker.store.tables import bundles, task_groups
from towline_broker.store.writer import Tx


def user_totals(tx: Tx, caller: Caller) -> list[dict[str, Any]]:
    names = ("attempts", "core_seconds", "cpu_seconds", "gpu_seconds", "queued", "running")
    query = (
        sa.select(bundles.c.owner_id, *(sa.func.sum(task_groups.c[name]) for name in names))
        .join(task_groups, task_groups.c.bundle_id == bundles.c.id)
        .where(bundles.c.published)
        .group_by(bundles.c.owner_id)
    )
    sums = {user_id: values for user_id, *values in tx.db.execute(query)}
    return [
        {
            "user": share.name,
            "group": share.group,
            "weight": share.weight,
            "recent_cores": share.recent_cores,
            **dict(zip(names, sums.get(user_id, [0] * len(names)), strict=True)),
        }
        for user_id, share in load_shares(tx).by_user.items()
        if caller.admin or user_id == caller.user_id
    ]
