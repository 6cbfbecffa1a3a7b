"""Survey PBS or Torque, with qstat and pbsnodes."""

import math
import re
from dataclasses import dataclass, replace

from towline_sites.pbs.fit import amount
from towline_sites.pbs.listings import Records, json_records, text_records
from towline_sites.shell import Shell
from towline_sites.survey.cluster import Cluster, Limits, Node, Queue
from towline_sites.survey.questions import answer, optional_answer

_Attributes = dict[str, str]


def read_pbs(shell: Shell) -> Cluster:
    servers = json_records(answer(shell, "qstat", "-B", "-f", "-F", "json"), "Server")
    queues = json_records(answer(shell, "qstat", "-Q", "-f", "-F", "json"), "Queue")
    nodes = json_records(optional_answer(shell, "pbsnodes", "-a", "-F", "json"), "nodes")
    return _cluster(shell, servers, queues, nodes)


def read_torque(shell: Shell) -> Cluster:
    servers = text_records(answer(shell, "qstat", "-B", "-f"), "Server: ")
    queues = text_records(answer(shell, "qstat", "-Q", "-f"), "Queue: ")
    return _cluster(shell, servers, queues, text_records(optional_answer(shell, "pbsnodes", "-a"), ""))


def _cluster(shell: Shell, servers: Records, queues: Records, nodes: Records) -> Cluster:
    name, server = next(iter(servers.items()), ("", {}))
    groups = optional_answer(shell, "id", "-Gn").split()
    listings = _Listings(server, queues, list(nodes.values()), shell.account().name, groups)
    return Cluster(name.partition(".")[0], [listings.queue(each) for each in queues])


@dataclass(frozen=True)
class _Listings:
    server: _Attributes
    queues: Records
    nodes: list[_Attributes]
    user: str
    groups: list[str]

    def queue(self, name: str, routed_from: frozenset[str] = frozenset()) -> Queue:
        attributes = self.queues[name]
        is_default, obstacle = name == self.server.get("default_queue"), self._obstacle(name, bool(routed_from))
        visited = routed_from | {name}
        local = [each for each in _items(attributes, "route_destinations") if each in self.queues.keys() - visited]
        onward = [self.queue(each, visited) for each in local]
        if not onward:
            # The server's limit holds where the queue has none of its own.
            return Queue(name, is_default, self._nodes_of(name), _limits(self.server | attributes), obstacle)
        # The destination that best suits a small job of some hours.
        best = min(onward, key=lambda q: (bool(q.obstacle), q.limits.least_cpus, -min(q.limits.walltime, 86400)))
        dead_end = best.obstacle and f"leads to {best.name}, which {best.obstacle}"
        return Queue(name, is_default, best.nodes, _both(_limits(attributes), best.limits), obstacle or dead_end)

    def _obstacle(self, name: str, routed: bool) -> str | None:
        queue = self.queues[name]
        if re.fullmatch(r"[RSM]\d+", name):
            return "belongs to a reservation"
        if not self._admits(queue):
            return "is for other users"
        if "False" in (queue.get("enabled"), queue.get("started")):
            return "is closed" if queue.get("enabled") == "False" else "is stopped"
        if queue.get("from_route_only") == "True" and not routed:
            return "takes jobs only from a routing queue"
        several = 1 < amount(queue.get("resources_min.nodect", "1")) < math.inf
        return "takes only jobs of several nodes" if several else None

    def _admits(self, queue: _Attributes) -> bool:
        verdicts = [
            any(_allows(_items(queue, f"acl_{kind}s"), name) for name in names)
            for kind, names in (("user", [self.user]), ("group", self.groups))
            if queue.get(f"acl_{kind}_enable") == "True"
        ]
        return all(verdicts) or (any(verdicts) and queue.get("acl_logic_or") == "True")

    def _nodes_of(self, name: str) -> tuple[Node, ...]:
        """Centres tie nodes to a queue by name, by a resource that its jobs ask for, or by a Torque property."""
        queue = self.queues[name]
        tied = [node for node in self.nodes if node.get("queue") == name]
        free = [node for node in self.nodes if "queue" not in node]
        nodes = map(_node, tied or [node for node in free if _is_marked_for(node, queue)] or free)
        return tuple(node for node in nodes if node.cpus)


def _is_marked_for(node: _Attributes, queue: _Attributes) -> bool:
    marks = {
        key.replace("default_chunk.", "resources_available."): value
        for key, value in queue.items()
        if key.startswith("default_chunk.") and amount(value) == math.inf
    }
    if "resources_default.neednodes" in queue:
        marks["properties"] = queue["resources_default.neednodes"]
    return all(value in _items(node, key) for key, value in marks.items())


def _allows(entries: list[str], name: str) -> bool:
    """The first entry that matches decides. Entries read [+|-]name[@host]."""
    for entry in entries:
        if entry.lstrip("+-").partition("@")[0] in (name, "*", ""):
            return not entry.startswith("-")
    return False


def _items(attributes: _Attributes, key: str) -> list[str]:
    return re.findall(r"[^,\s]+", attributes.get(key, ""))


def _node(node: _Attributes) -> Node:
    physical = re.search(r"physmem=(\w+)", node.get("status", ""))
    return Node(
        cpus=_known(node.get("resources_available.ncpus") or node.get("np")),
        memory=_known(node.get("resources_available.mem") or (physical[1] if physical else None)),
        gpus=_known(node.get("resources_available.ngpus") or node.get("gpus")),
    )


def _known(text: str | None) -> int:
    value = amount(text or "")
    return 0 if value == math.inf else int(value)


def _limits(queue: _Attributes) -> Limits:
    return Limits(
        walltime=amount(queue.get("resources_max.walltime", "")),
        cpus=min(amount(queue.get(f"resources_max.{resource}", "")) for resource in ("ncpus", "procct")),
        memory=amount(queue.get("resources_max.mem", "")),
        least_walltime=_known(queue.get("resources_min.walltime")),
        least_cpus=_known(queue.get("resources_min.ncpus")) or 1,
    )


def _both(one: Limits, other: Limits) -> Limits:
    most = {key: min(getattr(one, key), getattr(other, key)) for key in ("walltime", "cpus", "memory")}
    least = {key: max(getattr(one, key), getattr(other, key)) for key in ("least_walltime", "least_cpus")}
    return replace(one, **most, **least)
