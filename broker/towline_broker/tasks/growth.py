"""What a task asks for next, after it has gone over its memory or disk."""

import math

from towline_broker.tasks.needs import Needs, names_read
from towline_core.errors import InputError
from towline_wire.sync import Result
from towline_wire.units import KB, MB


def memory_per_rank(needs: Needs) -> int:
    return needs.resources(ranks=1).memory


def with_next_memory(needs: Needs) -> Needs | None:
    """None once `retry_request_memory` has nothing larger."""
    larger = next((size for size in needs.retry_memory if size > memory_per_rank(needs)), None)
    return needs.model_copy(update={"memory": larger}) if larger else None


def with_usage(needs: Needs, result: Result, starts: int) -> Needs:
    """Let a request such as `2 * MemoryUsage` read what the task has used. Others stay as they are."""
    request = needs.memory if result["exceeded"] == "memory" else needs.disk
    if not isinstance(request, str):
        return needs
    memory = _coarse(result.get("peak_memory", 0) / (needs.mpi_ranks or 1))
    usage = {
        "MemoryUsage": math.ceil(memory / MB),
        "ResidentSetSize": math.ceil(memory / KB),
        "MemoryProvisioned": memory_per_rank(needs) // MB,
        "DiskUsage": math.ceil(_coarse(result.get("peak_disk", 0)) / KB),
        "NumJobStarts": starts,
    }
    read = names_read([request], needs.attributes)
    given = {name: str(value) for name, value in usage.items() if value and name.lower() in read}
    kept = {name: text for name, text in needs.attributes.items() if name.lower() not in map(str.lower, given)}
    try:
        return Needs.checked(needs.stored() | {"attributes": kept | given})
    except InputError:
        return needs


def _coarse(size: float) -> int:
    """Rounded up by an eighth at most, so that the tasks of one bundle fall into few groups."""
    step = 1 << max(0, int(size).bit_length() - 4)
    return math.ceil(size / step) * step
