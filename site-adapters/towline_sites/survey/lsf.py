"""Survey LSF, with lsid, bqueues, lshosts and bhosts."""

import math
import re
from collections import Counter
from contextlib import suppress
from functools import cache

from towline_sites.shell import Shell
from towline_sites.survey.cluster import Cluster, Limits, Node, Queue
from towline_sites.survey.questions import answer, optional_answer
from towline_wire.units import parse_size

# A line of names such as RUNLIMIT, and their values in the next.
_LIMITS = re.compile(r"^ *((?:[A-Z]+LIMIT *)+)\n(.*)", re.MULTILINE)


def read(shell: Shell) -> Cluster:
    name = re.search(r"My cluster name is (\S+)", answer(shell, "lsid"))
    nodes = _nodes(optional_answer(shell, "lshosts", "-w"), optional_answer(shell, "lshosts", "-gpu"))

    @cache
    def nodes_among(hosts: str) -> tuple[Node, ...]:
        """bhosts expands groups. In a queue's list they end in a slash, and a host may have a +preference."""
        names = [re.split(r"[/+]", word)[0] for word in hosts.split()]
        if not names or {"all", "others"} & set(names):
            return tuple(nodes.values())
        members = re.findall(r"^\S+", optional_answer(shell, "bhosts", "-w", *names), re.MULTILINE)
        return tuple(nodes[host] for host in members if host in nodes)

    queues = []
    for text in re.split(r"(?m)^QUEUE: *", answer(shell, "bqueues", "-l", "-u", shell.account().name))[1:]:
        hosts = re.search(r"^HOSTS: *(.*)", text, re.MULTILINE)
        is_default = bool(re.search(r"This is (the|one of the) default queue", text))
        usable = nodes_among(hosts[1] if hosts else "")
        queues.append(Queue(text.split()[0], is_default, usable, _limits(text), _obstacle(text)))
    return Cluster(name[1] if name else None, queues)


def _nodes(hosts: str, gpus: str) -> dict[str, Node]:
    """The columns of lshosts are name, type, model, cpuf, ncpus, maxmem, maxswp and server."""
    counts = _gpu_counts(gpus)
    nodes = {}
    for row in map(str.split, hosts.splitlines()):
        with suppress(IndexError, ValueError):  # the heading, and hosts that are down
            if row[7] != "No":
                nodes[row[0]] = Node(int(row[4]), parse_size(row[5]), counts[row[0]])
    return nodes


def _gpu_counts(listing: str) -> Counter[str]:
    """A row for each GPU, of which only a host's first has its name."""
    counts: Counter[str] = Counter()
    host = ""
    for named in re.findall(r"^(\S*) +\d+ ", listing, re.MULTILINE):
        host = named or host
        counts[host] += 1
    return counts


def _limits(text: str) -> Limits:
    amounts: dict[str, str] = {}
    tasks: list[int] = []
    for heading, values in _LIMITS.findall(text.rpartition("MAXIMUM LIMITS:")[2]):
        if heading.split() in (["TASKLIMIT"], ["PROCLIMIT"]):
            tasks = [int(number) for number in re.findall(r"\d+", values)]  # [least [default]] most
        amounts.update(zip(heading.split(), re.findall(r"\d+(?:\.\d+)? (?:min|[KMGT])\b", values), strict=False))
    run, memory = amounts.get("RUNLIMIT"), amounts.get("MEMLIMIT", "min")
    return Limits(
        walltime=float(run.split()[0]) * 60 if run else math.inf,
        cpus=tasks[-1] if tasks else math.inf,
        memory=math.inf if memory.endswith("min") else parse_size(memory),
        least_cpus=tasks[0] if tasks[1:] else 1,
    )


def _obstacle(text: str) -> str | None:
    if re.search(r"\bClosed:", text):
        return "is closed"
    return "takes only interactive jobs" if "ONLY_INTERACTIVE" in text else None
