"""Survey Grid Engine, with qstat and qconf."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from towline_sites.adapter import SiteError
from towline_sites.gridengine.options import parse_consumables
from towline_sites.pbs.fit import amount
from towline_sites.shell import Shell
from towline_sites.survey.cluster import Cluster, Limits, Node, Queue
from towline_sites.survey.questions import answer, optional_answer
from towline_wire.units import parse_size

# Grid Engine has no default queue, but every cell starts with this one.
_USUAL_QUEUE = "all.q"


def read(shell: Shell) -> Cluster:
    gpu_names = [name for name in parse_consumables(answer(shell, "qconf", "-sc")) if "gpu" in name.lower()]
    resources = ",".join(["mem_total", "h_rt", "s_rt", *gpu_names])
    listing = answer(shell, "qstat", "-xml", "-U", shell.account().name, "-F", resources)
    by_queue: dict[str, dict[Element, Node]] = {}
    corrected: dict[Node, Node] = {}  # one host answers for all that look like it
    for instance in _instances(listing):
        queue, _, host = instance.findtext("name", "").partition("@")
        node = _node(instance, gpu_names)
        if node not in corrected:
            corrected[node] = replace(node, memory=min([node.memory, *_shared_out_memory(shell, host)]))
        by_queue.setdefault(queue, {})[instance] = corrected[node]
    queues = [_queue(name, instances) for name, instances in by_queue.items()]
    return Cluster(shell.environment().get("SGE_CLUSTER_NAME"), queues)


def _instances(listing: str) -> list[Element]:
    """A queue has an instance on each of its hosts."""
    document = re.search(r"<queue_info>.*</queue_info>", listing, re.DOTALL)
    try:
        return list(ElementTree.fromstring(document[0] if document else "").iter("Queue-List"))
    except ElementTree.ParseError:
        raise SiteError(f"cannot understand the answer of qstat: {listing[-300:]!r}") from None


def _shared_out_memory(shell: Shell, host: str) -> list[int]:
    """A cell may let jobs book less than the host has."""
    described = optional_answer(shell, "qconf", "-se", host).replace("\\\n", "")
    values = "".join(re.findall(r"^complex_values(.*)", described, re.MULTILINE))
    sizes = re.findall(r"\b(?:h_vmem|h_rss|h_data|(?:m_mem|mem|virtual)_free)=(\d+(?:\.\d+)?[MGT])", values)
    return [parse_size(size) for size in sizes]


def _queue(name: str, instances: dict[Element, Node]) -> Queue:
    nodes = tuple(node for node in instances.values() if node.cpus)
    walltime = min(amount(_resource(each, key) or "") for each in instances for key in ("h_rt", "s_rt"))
    obstacle = None
    if not any("B" in each.findtext("qtype", "") for each in instances):
        obstacle = "takes no ordinary batch jobs"
    elif not nodes or all("d" in each.findtext("state", "") for each in instances):
        obstacle = "is disabled"
    return Queue(name, name == _USUAL_QUEUE, nodes, Limits(walltime=walltime), obstacle)


def _node(instance: Element, gpu_names: list[str]) -> Node:
    memory = 0
    with suppress(ValueError):
        memory = parse_size(_resource(instance, "mem_total") or "")
    # qstat tells how many GPUs are free, so a busy host says 0.
    free = [amount(text.partition(".")[0]) for name in gpu_names if (text := _resource(instance, name))]
    gpus = max((max(1, int(count)) for count in free if count < math.inf), default=0)
    return Node(int(instance.findtext("slots_total") or 0), memory, gpus)


def _resource(instance: Element, name: str) -> str | None:
    return next((each.text for each in instance.iter("resource") if each.get("name") == name), None)
