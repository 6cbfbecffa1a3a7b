"""What `submit --dry-run` shows of each task."""

from collections.abc import Iterator
from typing import Any

from towline_core.description import BundleDescription, TaskDescription
from towline_wire.units import KB, MB


def preview(description: BundleDescription) -> Iterator[dict[str, Any]]:
    for part in description.parts:
        yield from map(_shown, part.fill(part.template))


def _shown(task: TaskDescription) -> dict[str, Any]:
    container = task.get("container")
    if container and task.get("container_scheme_implied"):
        container = container.removeprefix("docker://")
    return {
        "executable": task["executable"] or None,
        "args": task.get("args", []),
        "env": task.get("env", {}),
        "cpus": _amount(task.get("cpus"), unset=1),
        "memory_mb": _amount(task.get("memory"), unit=MB),
        "disk_kb": _amount(task.get("disk"), unit=KB),
        "gpus": _amount(task.get("gpus"), unset=0),
        "stdout": task.get("stdout"),
        "stderr": task.get("stderr"),
        "inputs": task.get("inputs", []),
        "container": container,
    }


def _amount(request: float | str | None, *, unit: int = 1, unset: int | None = None) -> float | None:
    if request is None:
        return unset
    if isinstance(request, float):
        return request
    return -(-request // unit) if isinstance(request, int) else None
