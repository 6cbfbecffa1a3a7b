"""Hold a task to what it asked for."""

from __future__ import annotations

from typing import TypedDict

from towline_pilot.holdings import Task


class Limits(TypedDict):
    cpus: int
    memory: int  # bytes; 0 is no limit
    disk: int
    runtime: float | None
    ranks: int  # of MPI, on this node; 0 for other tasks


def limits_of(task: Task) -> Limits:
    cpus, memory, disk, _ = task.resources
    runtime, ranks = task.command.get("max_runtime"), task.command.get("mpi_ranks") or 0
    return Limits(cpus=cpus, memory=memory, disk=disk, runtime=runtime, ranks=ranks)
