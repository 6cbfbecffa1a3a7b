"""`submit --dry-run` for a DAG."""

import shlex
from collections.abc import Iterator
from itertools import islice
from typing import Any

from towline._dag.describing import make_plan, missing_file_warnings
from towline._dag.rehearsal import rehearse
from towline._dag.starting import read_top_dag
from towline._submit.submission import find_problems
from towline._warnings import warn
from towline.cli.output import print_json_list, print_table, say
from towline_core.submit import preview
from towline_core.wording import counted

_MOST_WARNINGS = 20
_MOST_PREVIEWED = 20


def preview_dag(file: str, macros: dict[str, str], allow_commands: bool, as_json: bool) -> None:
    dag = read_top_dag(file)
    warnings = [*dag.warnings, *missing_file_warnings(dag)]
    plan = make_plan(dag, macros, allow_commands=allow_commands, is_followed=False)
    described = list(rehearse(dag, plan, warnings.append))
    for _, description in described:
        warnings += [*description.warnings, *map(str, find_problems(description))]
    distinct = list(dict.fromkeys(warnings))
    for warning in distinct[:_MOST_WARNINGS]:
        warn(warning)
    if len(distinct) > _MOST_WARNINGS:
        warn(f"and {counted(len(distinct) - _MOST_WARNINGS, 'more problem')}")
    count = sum(description.count for _, description in described)
    tasks: Iterator[dict[str, Any]] = ({**task, "node": node} for node, each in described for task in preview(each))
    if as_json:
        print_json_list(tasks, before=f'{{"count": {count}, "tasks": ', after="}")
        return
    rows = (
        (
            task["node"],
            shlex.join([task["executable"] or "", *task["args"]]),
            task["cpus"],
            task["memory_mb"],
            task["stdout"],
        )
        for task in islice(tasks, _MOST_PREVIEWED)
    )
    print_table(("NODE", "COMMAND", "CPUS", "MEMORY_MB", "STDOUT"), rows)
    rest = " --json lists them all." if count > _MOST_PREVIEWED else ""
    say(f"{counted(count, 'task')} of {counted(len(described), 'node')}; nothing was submitted or run.{rest}")
