"""One DAG at work, be it the top one or a sub-DAG, and its nodes."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from towline_core.dag.memory import DagStatus, Halt, Memory, Progress, Stage
from towline_core.dag.model import Dag, Node, Script

# So that the numbers of two bundles' nodes differ, and can be told at a glance.
_CLUSTERS_PER_BUNDLE = 1_000_000
_LONGEST_LABEL = 1000


def cluster_number(bundle: int, serial: int) -> int:
    """`$(Cluster)` for one try of a node."""
    return bundle * _CLUSTERS_PER_BUNDLE + serial


class Scope:
    def __init__(self, dag: Dag, memory: Memory, owner: "LiveNode | None" = None) -> None:
        self.dag = dag
        self.memory = memory
        self.owner = owner
        self.name = f"{owner.full_name}+" if owner else ""
        self.depth: int = owner.scope.depth + 1 if owner else 0
        self.priority: int = owner.priority if owner else 0
        self.environment: dict[str, str] = (owner.scope.environment if owner else {}) | dag.environment
        self.waiting = dag.parent_counts()  # for each vertex, the parents that are not done
        self.nodes = {
            index: LiveNode(self, each, index) for index, each in enumerate(dag.vertices) if isinstance(each, Node)
        }
        self.final = LiveNode(self, dag.final, None) if dag.final else None
        self.stages = Counter(live.progress.stage for live in self.all_nodes())
        self.busy = 0  # its nodes that are under way
        self.returned: int | None = None  # once it has ended

    def all_nodes(self) -> list["LiveNode"]:
        return [*self.nodes.values(), *([self.final] if self.final else [])]

    @property
    def halt(self) -> Halt | None:
        return self.memory.halts.get(self.name)

    @property
    def is_open(self) -> bool:
        """Whether nodes other than the FINAL one may start."""
        is_finishing = self.final is not None and self.final.progress.stage is not Stage.WAITING
        return self.returned is None and not self.halt and not is_finishing

    @property
    def status(self) -> int:
        if self.halt:
            return self.halt.status
        return DagStatus.NODE_FAILED.value if self.stages[Stage.FAILED] else DagStatus.OK.value

    @property
    def is_complete(self) -> bool:
        """Whether it has ended, and left nothing for another run to go on with."""
        return self.returned == 0 and self.status == DagStatus.OK

    def verdict(self) -> int:
        """What DAGMan would exit with. A FINAL node has the last word."""
        if self.final:
            return int(self.final.progress.stage is not Stage.DONE)
        return self.halt.returns if self.halt else int(self.status != DagStatus.OK)


@dataclass(slots=True, eq=False)
class LiveNode:
    scope: Scope
    node: Node
    vertex: int | None
    inner: Scope | None = None  # while its sub-DAG runs

    @property
    def full_name(self) -> str:
        return self.scope.name + self.node.name

    @property
    def label(self) -> str:
        """Under which the broker keeps this try's tasks, however often they are sent."""
        return f"{self.progress.serial} {self.full_name}"[:_LONGEST_LABEL]

    @property
    def priority(self) -> int:
        return self.scope.priority + self.node.priority

    @property
    def folder(self) -> Path:
        return self.scope.dag.folder_of(self.node)

    @property
    def progress(self) -> Progress:
        if self.node.is_done:
            return Progress(Stage.DONE)
        return self.scope.memory.scopes[self.scope.name].get(self.node.name) or Progress()

    @property
    def script(self) -> Script | None:
        """The one that is due."""
        return {Stage.PRE: self.node.pre, Stage.POST: self.node.post}.get(self.progress.stage)

    def move(self, progress: Progress) -> None:
        self.scope.stages[self.progress.stage] -= 1
        self.scope.stages[progress.stage] += 1
        self.scope.memory.note("node", self.scope.name, self.node.name, *progress)

    def macros(self, bundle: int) -> dict[str, str]:
        """What its submit description is given."""
        name, priority = self.node.name, self.priority
        names = dict.fromkeys(("JOB", "NODE_NAME", "DAG_NODE_NAME"), name)
        values = {**self._facts(), "DAGManJobId": bundle, **({"priority": priority} if priority else {})}
        return names | {key: str(value) for key, value in values.items()}

    def script_words(self, script: Script, bundle: int) -> list[str]:
        progress = self.progress
        values: dict[str, object] = {"JOB": self.node.name, "NODE": self.node.name, "DAGID": bundle, **self._facts()}
        values["MAX_RETRIES"] = self.node.retries  # as a macro of a submit file, it would be a key
        if progress.stage is Stage.POST:
            cluster = cluster_number(bundle, progress.serial) if progress.size else -1
            values |= {
                "RETURN": progress.returned,
                "PRE_SCRIPT_RETURN": 0 if self.node.pre else -1,
                "JOBID": f"{cluster}.{progress.size - 1}",
                "CLUSTERID": cluster,
                "JOB_COUNT": progress.size,
                "SUCCESS": not progress.returned,
            }
        arguments = (values.get(word[1:].upper(), word) if word[0] == "$" else word for word in script.words[1:])
        return [str(self.folder / script.words[0]), *map(str, arguments)]

    def _facts(self) -> dict[str, int]:
        return {
            "RETRY": self.progress.retry,
            "DAG_STATUS": self.scope.status,
            "FAILED_COUNT": self.scope.stages[Stage.FAILED],
        }
