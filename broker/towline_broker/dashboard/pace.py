"""How a bundle's latest tasks went: their run times and memory, and their rate."""

from typing import Any

from towline_broker.broker import Broker
from towline_broker.finish.rate import latest_endings, recent_rate
from towline_broker.store.writer import Tx
from towline_broker.tasks.counts import state_counts
from towline_core.lifecycle import ACTIVE_LABELS


def pace(tx: Tx, broker: Broker, bundle: int) -> dict[str, Any]:
    ended = latest_endings(tx, bundle)
    states = state_counts(tx, bundle)
    left = sum(count for state, count in states.items() if state in ACTIVE_LABELS)
    rate = recent_rate([(row.time, row.runtime) for row in ended], states.get("running", 0), tx.now) if left else None
    groups = [broker.catalog.group(tx, group_id) for group_id in {row.group_id for row in ended}]
    templates = [template for _, template, _ in broker.catalog.items(tx, bundle, [row.idx for row in ended[:1]])]
    limit = templates[0].sections["command"].get("max_runtime") if templates else None
    return {
        "last_ended": max((row.time for row in ended), default=None),
        "rate": rate,
        "runtimes": [round(row.runtime, 3) for row in ended],
        "memory": [row.peak_memory for row in ended if row.peak_memory],
        "requested_memory": max((group.resources.memory for group in groups), default=0) or None,
        "expected_runtime": max((group.needs.expected_runtime or 0 for group in groups), default=0) or None,
        "max_runtime": limit if isinstance(limit, int | float) else None,  # else it differs between tasks
    }
