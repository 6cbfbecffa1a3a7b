"""Give a DAG its bundle."""

import os
from collections import Counter

from towline._client import Client
from towline._dag.bundle import DagBundle
from towline._dag.describing import make_plan, missing_file_warnings, protected_files
from towline._dag.files import DagFiles, Plan, Standing
from towline._embedded.follower import follow
from towline._warnings import warn
from towline_core.dag.model import Dag
from towline_core.dag.reader import read_dag_file
from towline_core.errors import InputError, Position


def read_top_dag(file: str) -> Dag:
    dag = read_dag_file(file)
    if next(dag.nodes(), None) is None:
        raise InputError("this DAG has no nodes", fix="Add one, as in: JOB A a.sub", place=Position(file))
    return dag


def submit_dag(client: Client, file: str, macros: dict[str, str], allow_commands: bool) -> DagBundle:
    """A temporary pool must leave no process behind, so there it is `wait` that drives the DAG."""
    dag = read_top_dag(file)
    plan = make_plan(dag, macros, allow_commands=allow_commands, is_followed=not client._is_closed_pool)
    bundle = open_dag(client, dag, plan)
    if bundle.keep_going():
        follow(client._api, client._home, bundle.number)
    return bundle


def open_dag(client: Client, dag: Dag, plan: Plan, run_key: str | None = None) -> DagBundle:
    """Nothing is submitted until it has a driver."""
    for warning in (*dag.warnings, *missing_file_warnings(dag)):
        warn(warning)
    with client._open(os.path.basename(dag.file), run_key=run_key, notes={"protected": protected_files(dag)}) as opened:
        files = DagFiles(client._home, client._api.get(f"bundles/{opened.number}/notes")["key"])
        files.save_standing(
            Standing(nodes=dict(Counter("done" if node.is_done else "waiting" for node in dag.nodes())))
        )
        files.save_plan(plan)
    return DagBundle(client._bundle(opened.number, 0), files, drives=not plan.is_followed)
