"""Read the files of a DAG, and those of a node that has become ready."""

import contextlib
import os
import time
from pathlib import Path

from towline._dag.files import Plan
from towline._submit.submission import json_digest
from towline_core.dag.model import Dag, Node
from towline_core.dag.reader import read_dag_file
from towline_core.dag.scope import LiveNode, cluster_number
from towline_core.description import MOST_PROTECTED_IN_OPEN, BundleDescription
from towline_core.errors import Position
from towline_core.submit import read_node
from towline_core.submit.lines import blame
from towline_core.submit.state import Macro
from towline_wire.template import INDEX, text_hole

_COMMAND_LINE = Position("command line")
_MOST_MISSING = 10


def make_plan(dag: Dag, macros: dict[str, str], *, allow_commands: bool, is_followed: bool) -> Plan:
    contents = [path.read_bytes().hex() for path in dag.sources if path.is_file()]
    return Plan(
        file=dag.file,
        folder=str(dag.folder),
        macros=macros,
        allow_commands=allow_commands,
        environment=dict(os.environ),
        fingerprint=json_digest([str(dag.folder), contents]),
        is_followed=is_followed,
        started=time.time(),
    )


def named_files(dag: Dag) -> dict[str, Position]:
    """The scripts, and then the submit files and sub-DAGs, each with a line that names it."""
    nodes = [node for node in dag.nodes() if not node.is_done]
    scripts = {(node.folder, each.words[0]): each.place for node in nodes for each in (node.pre, node.post) if each}
    sources = {(node.folder, str(node.source)): node.place for node in nodes if _reads_a_file(node)}
    named = scripts | sources
    return {os.path.abspath(dag.folder / folder / name): place for (folder, name), place in named.items()}


def protected_files(dag: Dag) -> list[str]:
    """What no undeclared output may replace. A file that is not there yet is for a node to make."""
    return [*map(str, dag.sources), *filter(os.path.exists, named_files(dag))][:MOST_PROTECTED_IN_OPEN]


def missing_file_warnings(dag: Dag) -> list[str]:
    missing = [(place, path) for path, place in named_files(dag).items() if not os.path.exists(path)]
    warnings = [f"{place}: {path} does not exist yet" for place, path in missing[:_MOST_MISSING]]
    return warnings + [f"nor do {len(missing) - _MOST_MISSING:,} more files"] * (len(missing) > _MOST_MISSING)


def read_subdag(live: LiveNode) -> Dag:
    with blame(live.node.place):
        return read_dag_file(str(live.node.source), live.folder)


def describe(live: LiveNode, bundle: int, plan: Plan) -> BundleDescription:
    node = live.node
    given = [Macro(name, text, node.place) for name, text in live.macros(bundle).items()]
    given += [Macro(name, text, _COMMAND_LINE) for name, text in plan.macros.items()]
    with blame(node.place):
        description = read_node(
            node.source,
            number=cluster_number(bundle, live.progress.serial),
            folder=live.folder,
            environ={**os.environ, **live.scope.environment} if live.scope.environment else os.environ,
            allow_commands=plan.allow_commands,
            prepended=[*given, *node.prepended.values()],
            appended=node.appended.values(),
            started=plan.started,
        )
    if description.lateness:
        description.warnings.append(f"{description.lateness.place}: {description.lateness.cause}")
    if description.on_finish:
        description.warnings.append(f"{node.place}: on_finish is ignored in a DAG; use a POST script or a FINAL node")
    for part in description.parts:
        part.template["peers"] = [text_hole([INDEX]), description.count]
    return description


def digest_of(description: BundleDescription) -> str:
    """It changes with the tasks and with their executable. The environment differs from shell to shell."""
    parts = [({**part.template, "inherited_env": None}, part.count, part.rows) for part in description.parts]
    changed = None
    with contextlib.suppress(OSError, TypeError, ValueError):  # it is the node's own, or differs between tasks
        changed = Path(description.folder, description.parts[0].template["executable"]).stat().st_mtime_ns
    return json_digest([parts, changed])[:16]


def _reads_a_file(node: Node) -> bool:
    return isinstance(node.source, str) and not node.is_noop
