"""Survey Slurm, with sinfo, scontrol and sacctmgr."""

import math
import re

from towline_sites.shell import Shell
from towline_sites.slurm.listings import NODE_GROUPS, NodeGroup, parse_node_groups
from towline_sites.survey.cluster import Cluster, Limits, Node, Queue
from towline_sites.survey.questions import answer, optional_answer
from towline_wire.units import MB


def read(shell: Shell) -> Cluster:
    # Without --all, sinfo leaves out the partitions that are hidden or are not for this user's groups.
    by_queue: dict[str, list[NodeGroup]] = {}
    for group in parse_node_groups(answer(shell, "sinfo", "--exact", NODE_GROUPS.format)):
        by_queue.setdefault(group.queue, []).append(group)
    config = dict(re.findall(r"^(\w+) += (\S+)", optional_answer(shell, "scontrol", "show", "config"), re.MULTILINE))
    lines = optional_answer(shell, "scontrol", "--oneliner", "show", "partition").splitlines()
    partitions = {each.get("PartitionName"): each for each in (dict(re.findall(r"(\w+)=(\S+)", x)) for x in lines)}
    queues = [_queue(groups, config, partitions.get(name, {})) for name, groups in by_queue.items()]
    return Cluster(config.get("ClusterName"), queues, _accounts(shell, config))


def _queue(groups: list[NodeGroup], config: dict[str, str], partition: dict[str, str]) -> Queue:
    first, settings = groups[0], config | partition
    whole_nodes = partition.get("OverSubscribe") == "EXCLUSIVE" or config.get("SelectType") == "select/linear"
    limits = Limits(
        walltime=first.max_minutes * 60,
        cpus=_most(settings, "MaxCPUsPerNode"),
        memory=min(_most(config, "MaxMemPerNode"), _most(partition, "MaxMemPerNode")) * MB,
        memory_per_cpu=_most(settings, "MaxMemPerCPU") * MB,
        least_cpus=math.inf if whole_nodes else 1,
    )
    nodes = tuple(Node(group.cpus, group.megabytes * MB, group.gpus) for group in groups for _ in range(group.count))
    return Queue(first.queue, first.is_default, nodes, limits, _obstacle(first, partition))


def _most(settings: dict[str, str], key: str) -> float:
    value = settings.get(key, "")
    return (int(value) or math.inf) if value.isdecimal() else math.inf


def _obstacle(group: NodeGroup, partition: dict[str, str]) -> str | None:
    if partition.get("State", "UP") != "UP":
        return f"is in the state {partition['State']}"
    if partition.get("ReqResv") == "YES":
        return "needs a reservation"
    if group.min_nodes > 1:
        return f"takes only jobs of {group.min_nodes} nodes or more"
    return None if group.cpus else "has no nodes"


def _accounts(shell: Shell, config: dict[str, str]) -> tuple[str, ...]:
    if not config.get("AccountingStorageType", "").endswith("slurmdbd"):
        return ()
    whose = (f"user={shell.account().name}", f"cluster={config.get('ClusterName', '')}")
    listing = optional_answer(shell, "sacctmgr", "-n", "-P", "show", "associations", *whose, "format=account")
    return tuple(sorted(set(listing.split())))
