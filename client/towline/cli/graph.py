"""`graph`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from towline._dag.bundle import DagBundle
from towline._warnings import warn
from towline.cli.arguments import AsJson, find_bundle
from towline.cli.output import print_json, say
from towline_core.errors import InputError

if TYPE_CHECKING:
    from towline_core.dag.model import Dag


def graph(
    dag: Annotated[str, typer.Argument(metavar="FILE.dag|BUNDLE", help="A bundle also shows each node's state.")],
    dot: Annotated[bool, typer.Option("--dot", help="For Graphviz, as in `| dot -Tsvg > dag.svg`.")] = False,
    whole: Annotated[bool, typer.Option("--all", help="Show each node, however many there are.")] = False,
    as_json: AsJson = False,
) -> None:
    """Draw a DAG, in steps from the top. A large one is summarised."""
    # The parser is large, and most commands have no use for it.
    from towline._dag.starting import read_top_dag
    from towline_core.dag.drawing import Drawing

    if dot and as_json:
        raise InputError("--dot and --json are two different forms", fix="Give one of them.")
    read, states = _of_bundle(dag) if dag.isdecimal() and not os.path.isfile(dag) else (read_top_dag(dag), {})
    for warning in () if states else read.warnings:
        warn(warning)
    drawing = Drawing(read, states, whole=whole)
    if as_json:
        print_json(drawing.document())
    else:
        say("\n".join(drawing.dot() if dot else drawing.text()))


def _of_bundle(number: str) -> tuple["Dag", dict[str, str]]:
    from towline_core.dag.reader import read_dag_file

    bundle = find_bundle(number)
    if not isinstance(bundle, DagBundle):
        raise InputError(f"bundle {bundle.number} is no DAG that was submitted from here", fix="Name a DAG's file.")
    plan, known = bundle.files.plan(), bundle.files.recall().scopes[""]
    dag = read_dag_file(plan.file, Path(plan.folder))
    states = {name: progress.stage.state for name, progress in known.items()}
    return dag, {node.name: "done" if node.is_done else states.get(node.name, "waiting") for node in dag.nodes()}
