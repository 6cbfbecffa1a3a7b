"""Size a modest shape for a queue, and say which queues a newcomer may be sent to."""

import math
import re
from collections import Counter
from dataclasses import replace

from towline_core.site import Shape
from towline_sites.survey.cluster import Limits, Node, Queue
from towline_wire.units import GB, MB

_CPUS = 8
_MEMORY_PER_CPU = 4 * GB
_WALLTIME = 4 * 3600
_BRIEF = 1800
# Centres keep queues of such names for one purpose, or charge more for them.
_SPECIAL = re.compile(
    r"debug|dbg|devel|\bdev\b|test|inter|login|admin|maint|preempt|requeue|scav|killable|long|week|prio|express|urgent"
    r"|premium|mem|fat|huge|large|\bvi[sz]|xfer|transfer|copy|data|build|cron",
    re.IGNORECASE,
)


def cpu_queues(queues: list[Queue]) -> list[Queue]:
    """Best first."""
    ordinary = [queue for queue in _ordinary(queues) if queue.is_default or not is_for_gpus(queue, queues)]
    usable = [queue for queue in queues if not queue.obstacle]
    return ordinary or (usable if len(usable) == 1 else [])


def gpu_queues(queues: list[Queue]) -> list[Queue]:
    """Best first."""
    having = [queue for queue in _ordinary(queues) if any(node.gpus for node in queue.nodes)]
    return sorted(having, key=lambda queue: not is_for_gpus(queue, queues))


def is_for_gpus(queue: Queue, queues: list[Queue]) -> bool:
    is_mixed = any(not node.gpus for each in queues for node in each.nodes)
    return "gpu" in queue.name.lower() or (is_mixed and bool(queue.nodes) and all(node.gpus for node in queue.nodes))


def _ordinary(queues: list[Queue]) -> list[Queue]:
    chosen = [each for each in queues if not each.obstacle and (each.is_default or not _SPECIAL.search(each.name))]
    return sorted(
        chosen, key=lambda each: (not each.is_default, -min(each.limits.walltime, _WALLTIME), -len(each.nodes))
    )


def shape_for(queue: Queue, *, gpu: bool) -> Shape:
    """A share of the queue's commonest node."""
    nodes = [node for node in queue.nodes if bool(node.gpus) == gpu] or queue.nodes or [Node(1, 0, 0)]
    [(node, _)] = Counter(nodes).most_common(1)
    limits, gpu = queue.limits, gpu and node.gpus > 0
    wanted = min(_CPUS, node.cpus // node.gpus) if gpu else _CPUS
    cpus = int(min(max(wanted, limits.least_cpus), limits.cpus, node.cpus)) or 1
    gpus = (node.gpus if limits.least_cpus == math.inf else 1) if gpu else 0
    walltime = min(max(_WALLTIME, limits.least_walltime), limits.walltime)
    return Shape(cpus, walltime // 60 * 60 or max(walltime, 1), _memory(node, cpus, limits), gpus, queue=queue.name)


def gpu_shape_beside(plain: Shape, queue: Queue) -> Shape | None:
    """With more of anything than the plain shape, it would draw tasks that need no GPU. None if the queue insists."""
    full = shape_for(queue, gpu=True)
    cpus, walltime = min(full.cpus, plain.cpus), min(full.walltime, plain.walltime)
    if cpus < min(full.cpus, queue.limits.least_cpus) or walltime < queue.limits.least_walltime:
        return None
    memory = full.memory and plain.memory and min(_rounded(full.memory * cpus / full.cpus) or 0, plain.memory)
    return replace(full, cpus=cpus, memory=memory or None, walltime=walltime)


def humbler(shape: Shape) -> list[Shape]:
    """The shape, and what to try if a limit that no listing shows refuses it."""
    half = shape.memory and _rounded(shape.memory / 2)
    brief = replace(shape, walltime=min(shape.walltime, _BRIEF))
    single = replace(shape, cpus=1, memory=shape.memory and _rounded(shape.memory / shape.cpus))
    least = replace(brief, cpus=1, memory=None)
    return list(dict.fromkeys([shape, replace(shape, memory=half), replace(shape, memory=None), brief, single, least]))


def _memory(node: Node, cpus: int, limits: Limits) -> int | None:
    share = 0.9 * node.memory * cpus / node.cpus  # the system needs some too
    return _rounded(min(share, limits.memory, cpus * min(_MEMORY_PER_CPU, limits.memory_per_cpu)))


def _rounded(size: float) -> int | None:
    unit = GB if size >= 4 * GB else 100 * MB
    return int(size // unit * unit) or None
