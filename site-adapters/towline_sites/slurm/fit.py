"""Decide whether Slurm could ever grant a shape.

`sbatch --test-only` is not enough. It passes a time over the partition's limit, and it refuses a shape that is
too large in the same words as one whose nodes are only down for the day.
"""

import re

from towline_core.errors import InputError, did_you_mean
from towline_core.site import Shape
from towline_sites.shapes import megabytes, minutes, too_much
from towline_sites.shell import Result
from towline_sites.slurm.listings import NodeGroup
from towline_wire.units import format_duration

_NOT_NOW = re.compile(
    r"Required (partition|node) not available|partition configuration not available now|nodes are busy"
    r"|MaxSubmitJob|temporarily",
    re.IGNORECASE,
)
_NOT_BEGUN = "Invalid time specified"  # only in a trial: the job itself waits for its reservation
_NO_SUCH_NODES = "node configuration is not available"


def check_fit(shape: Shape, groups: list[NodeGroup], trial: Result) -> None:
    """Raise `InputError` unless the shape can be granted, now or once nodes and queues are back in service."""
    queues = _queues(shape, groups, trial)
    objections = [_objection(shape, nodes, accepted=trial.status == 0) for nodes in queues]
    if objections and all(objections):
        raise next(filter(None, objections))
    if trial.status == 0 or _NOT_NOW.search(trial.stderr) or (shape.reservation and _NOT_BEGUN in trial.stderr):
        return
    resting = any(_holds(group, shape) and not group.in_service for nodes in queues for group in nodes)
    if not (resting and _NO_SUCH_NODES in trial.stderr):
        raise InputError(trial.complaint, fix=_fix_for(trial.stderr))


def _queues(shape: Shape, groups: list[NodeGroup], trial: Result) -> list[list[NodeGroup]]:
    """The nodes of each partition that the job could go to. A centre's own plugin may choose it, so Slurm is asked."""
    by_queue: dict[str, list[NodeGroup]] = {}
    for group in groups:
        by_queue.setdefault(group.queue, []).append(group)
    chosen = re.search(r" in partition (\S+)", trial.stderr)
    names = shape.queue.split(",") if shape.queue else []
    if chosen and chosen[1] not in names:
        names = [chosen[1]]
    unknown = [name for name in names if name not in by_queue]
    if unknown and "invalid partition" in trial.stderr.lower():
        fix = did_you_mean(unknown[0], by_queue) or f"Set queue to one of {', '.join(by_queue)}."
        raise InputError(f"Slurm has no partition {unknown[0]!r}", fix=fix)
    return [nodes for name, nodes in by_queue.items() if (name in names if names else nodes[0].is_default)]


def _objection(shape: Shape, nodes: list[NodeGroup], *, accepted: bool) -> InputError | None:
    limits = nodes[0]
    # A QOS can lift a partition's limits, which sinfo does not show.
    if not shape.qos:
        if minutes(shape) > limits.max_minutes:
            longest = format_duration(limits.max_minutes * 60)
            return too_much(f"jobs in {limits.queue} may run for at most {longest}", "walltime")
        if shape.nodes > limits.max_nodes:
            return too_much(f"jobs in {limits.queue} may have at most {limits.max_nodes:.0f} nodes", "nodes")
        if shape.nodes < limits.min_nodes:
            cause = f"jobs in {limits.queue} must have at least {limits.min_nodes} nodes"
            return InputError(cause, fix="Raise nodes, or choose another queue.")
    return None if accepted else _too_large(shape, nodes)


def _too_large(shape: Shape, nodes: list[NodeGroup]) -> InputError | None:
    queue = nodes[0].queue
    for key, wanted, most, unit in (
        ("cpus", shape.cpus, max(group.cpus for group in nodes), "CPUs"),
        ("memory", megabytes(shape), max(group.megabytes for group in nodes), "MB"),
        ("gpus", shape.gpus, max(group.gpus for group in nodes), "GPUs"),
    ):
        if wanted > most:
            return too_much(f"nodes in {queue} have at most {most} {unit}", key)
    fitting = sum(group.count for group in nodes if _holds(group, shape))
    if fitting < shape.nodes:
        key = "nodes" if fitting else "cpus, memory or gpus"
        return too_much(f"{fitting} of the nodes in {queue} are that large", key)
    return None


def _holds(group: NodeGroup, shape: Shape) -> bool:
    return group.cpus >= shape.cpus and group.megabytes >= megabytes(shape) and group.gpus >= shape.gpus


def _fix_for(complaint: str) -> str:
    for words, key in (
        ("invalid account", "account"),
        ("invalid qos", "qos"),
        ("feature", "constraint"),
        ("reservation", "reservation"),
        ("partition", "queue"),
        ("option", "directives"),
    ):
        if words in complaint.lower():
            return f"Check the shape's {key} in the site file."
    return "Change the shape to what works for your own sbatch jobs on this cluster."
