"""Decide whether PBS or Torque could ever grant a shape.

Neither has a trial submission. Both queue a job that no node can hold, and a routing queue drops one that
none of its destinations takes. What cannot be read here is no reason to refuse.
"""

import math
import re
from dataclasses import dataclass

from towline_core.errors import InputError, did_you_mean
from towline_core.site import Shape
from towline_sites.pbs.listings import Records
from towline_sites.shapes import too_much
from towline_wire.units import format_duration, format_size

_SIZE = re.compile(r"(\d+)([kmgtp]?)([bw]?)", re.IGNORECASE)
_COUNTED = {"cpus": "CPUs", "gpus": "GPUs", "nodes": "nodes"}


@dataclass(frozen=True)
class Node:
    cpus: float
    memory: float
    gpus: float


@dataclass(frozen=True)
class Queues:
    server: dict[str, str]
    queues: Records
    limited: dict[str, str]  # each resource whose resources_max applies, and the shape's key for it

    def check(self, shape: Shape, name: str | None) -> None:
        name = name or self.server.get("default_queue")
        # A queue at another server is named queue@server.
        if not name or "@" in name or not self.queues:
            return
        if name not in self.queues:
            fix = did_you_mean(name, self.queues) or f"Set queue to one of {', '.join(self.queues)}."
            raise InputError(f"there is no queue {name!r}", fix=fix)
        if objection := self._objection(shape, name, frozenset()):
            raise objection

    def _objection(self, shape: Shape, name: str, visited: frozenset[str]) -> InputError | None:
        if name not in self.queues or name in visited:
            return None
        queue = self.queues[name]
        onward = re.findall(r"[^,\s]+", queue.get("route_destinations", ""))
        # The server's limit holds where the queue that runs the job has none of its own.
        limits = queue if onward else self.server | queue
        for resource, key in self.limited.items():
            most = amount(limits.get(f"resources_max.{resource}", ""))
            if (getattr(shape, key) or 0) * (1 if key in ("walltime", "nodes") else shape.nodes) > most:
                return too_much(f"jobs in {name} may have at most {_worded(most, key)}", key)
        objections = [self._objection(shape, each, visited | {name}) for each in onward]
        return objections[0] if objections and all(objections) else None


def check_nodes(shape: Shape, nodes: list[Node]) -> None:
    """Nodes that are down or offline count too."""
    if not nodes:
        return
    for key in ("cpus", "memory", "gpus"):
        most = max(getattr(node, key) for node in nodes)
        if (getattr(shape, key) or 0) > most:
            raise InputError(f"the nodes have at most {_worded(most, key)}", fix=f"Lower {key}.")
    fitting = sum(n.cpus >= shape.cpus and n.memory >= (shape.memory or 0) and n.gpus >= shape.gpus for n in nodes)
    if not fitting:
        raise InputError("no one node has all of that", fix="Lower cpus, memory or gpus.")
    if fitting < shape.nodes:
        raise InputError(f"only {fitting} of the nodes can hold that", fix="Lower nodes.")


def amount(text: str) -> float:
    """A count, a size in bytes or a time in seconds. Anything else, such as `<various>`, sets no limit."""
    if size := _SIZE.fullmatch(text):
        number, prefix, unit = (part.lower() for part in size.groups())
        return float(int(number) * 1024 ** " kmgtp".index(prefix or " ") * (8 if unit == "w" else 1))
    if re.fullmatch(r"\d+(:\d+){1,3}", text):
        fields = reversed(text.split(":"))
        return sum(int(field) * seconds for field, seconds in zip(fields, (1, 60, 3600, 86400), strict=False))
    return math.inf


def _worded(most: float, key: str) -> str:
    if key == "walltime":
        return format_duration(most)
    if key == "memory":
        return format_size(int(most))
    return f"{most:.0f} {_COUNTED[key]}"
