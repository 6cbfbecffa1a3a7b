"""What a survey learns about a cluster, whatever its batch system."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Node:
    cpus: int
    memory: int  # bytes; 0 if unknown
    gpus: int


@dataclass(frozen=True)
class Limits:
    """For one job on one node."""

    walltime: float = math.inf
    cpus: float = math.inf
    memory: float = math.inf
    memory_per_cpu: float = math.inf
    least_walltime: float = 0
    least_cpus: float = 1  # infinite where a job gets, and pays for, a whole node


@dataclass(frozen=True)
class Queue:
    name: str
    is_default: bool
    nodes: tuple[Node, ...]
    limits: Limits
    obstacle: str | None = None  # why it would run no pilot of this user, such as "is closed"


@dataclass(frozen=True)
class Cluster:
    name: str | None
    queues: list[Queue]
    accounts: tuple[str, ...] = ()  # those that this user may bill, if the batch system tells
