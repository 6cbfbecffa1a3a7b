"""`submit`, `wait` and `fetch`."""

import shlex
import time
from dataclasses import asdict
from typing import Annotated

import typer

from towline._bundle import Bundle
from towline._client import file_describer
from towline._dag.files import is_dag
from towline._embedded.follower import follow
from towline._submit.submission import find_problems
from towline._warnings import warn
from towline.cli.arguments import (
    AllowCommands,
    AsJson,
    BundleNumber,
    Macros,
    SubmitFile,
    find_bundle,
    parse_pairs,
)
from towline.cli.output import note, print_json_list, print_table, report, say, size_of, summary
from towline.cli.placing import chosen_client, refuse_dag_elsewhere
from towline.cli.progress import Progress
from towline.cli.reasons import conclude
from towline_core.description import BundleDescription
from towline_core.errors import UnreachableError
from towline_core.wording import counted

_MOST_PROBLEMS = 10
_MOST_PREVIEWED = 20
# Long enough for a broker to start again, and short enough for a wrong address to show.
_RESTART_SECONDS = 60.0


def submit(
    file: SubmitFile,
    macros: Macros = None,
    wait: Annotated[bool, typer.Option("--wait", help="Stay until every task has ended.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the tasks. Needs no broker.")] = False,
    allow_commands: AllowCommands = False,
    as_json: AsJson = False,
) -> None:
    """Queue a submit file's tasks, or start a DAG. Outputs come home in the background."""
    pairs = parse_pairs(macros)
    if dry_run and is_dag(file):
        from towline.cli.dag_preview import preview_dag  # the parser is large, and most commands have no use for it

        preview_dag(file, pairs, allow_commands, as_json)
        return
    if dry_run:
        _preview(file_describer(file, pairs, allow_commands)(1), as_json)
        return
    if is_dag(file):
        refuse_dag_elsewhere()
    bundle = chosen_client().submit_file(file, pairs, allow_commands=allow_commands)
    noun, count = ("node", size_of(bundle.status())) if is_dag(file) else ("task", bundle.count)
    follow(bundle._api, bundle._home, bundle.number)
    submitted = f"Submitted bundle {bundle.number}: {counted(count, noun)}."
    if wait:
        note(submitted)
        _wait(bundle, as_json)
    else:
        report(as_json, {"bundle": bundle.number, "count": count}, submitted)


def wait(bundle: BundleNumber, as_json: AsJson = False) -> None:
    """Bring outputs home until every task has ended. Exits 1 unless all are done."""
    _wait(_find_patiently(bundle), as_json)


def fetch(bundle: BundleNumber, as_json: AsJson = False) -> None:
    """Bring home the outputs that there are, and any that have gone missing since."""
    status = find_bundle(bundle).fetch()
    report(as_json, asdict(status), summary(status))


def _find_patiently(text: str) -> Bundle:
    deadline = None
    while True:
        try:
            return find_bundle(text)
        except UnreachableError as error:
            if deadline is None:
                note(f"Waiting for the broker: {error.cause}")
                deadline = time.monotonic() + _RESTART_SECONDS
            if time.monotonic() > deadline:
                raise
        time.sleep(0.5)


def _wait(bundle: Bundle, as_json: bool) -> None:
    bundle._api.patience = max(bundle._api.patience, _RESTART_SECONDS)  # for the calls before and after the wait
    with Progress(bundle) as progress:
        status = bundle.wait(on_progress=progress)
    conclude(bundle, status, [] if status.ok else bundle.why(), as_json)


def _preview(description: BundleDescription, as_json: bool) -> None:
    from towline_core.submit import preview

    problems = find_problems(description)
    for warning in (*description.warnings, *map(str, problems[:_MOST_PROBLEMS])):
        warn(warning)
    if len(problems) > _MOST_PROBLEMS:
        warn(f"and {counted(len(problems) - _MOST_PROBLEMS, 'more problem')}")
    if as_json:
        print_json_list(preview(description), before=f'{{"count": {description.count}, "tasks": ', after="}")
        return
    rows = (
        (index, shlex.join([task["executable"] or "", *task["args"]]), task["cpus"], task["memory_mb"], task["stdout"])
        for index, task in zip(range(_MOST_PREVIEWED), preview(description), strict=False)
    )
    print_table(("TASK", "COMMAND", "CPUS", "MEMORY_MB", "STDOUT"), rows)
    rest = " --json lists them all." if description.count > _MOST_PREVIEWED else ""
    say(f"{counted(description.count, 'task')}; nothing was submitted.{rest}")
