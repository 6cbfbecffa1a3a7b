"""`cancel`, `hold`, `release`, `retry` and `edit`."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from towline._bundle import Bundle
from towline._dag.status import counts_shown
from towline._embedded.follower import follow
from towline._submit.packing import NEEDS
from towline._warnings import warn
from towline.cli.arguments import AsJson, Target, find_target, parse_pairs
from towline.cli.output import report, tally
from towline_core.deadlines import parse_goal
from towline_core.errors import InputError
from towline_core.wording import counted

_EDITABLE_KEYS = {*NEEDS, "max_runtime"} - {"mpi_ranks", "mpi_ranks_per_node"}
_EDITABLE = (
    "You can edit request_*, requirements, rank, priority, expected_runtime, sites, concurrency_limits, "
    "max_materialize, max_retries, retry_request_memory, allowed_execute_duration, finish_by, optimize, "
    "the exit and periodic rules, and +Attributes."
)


def cancel(target: Target, as_json: AsJson = False) -> None:
    """Stop tasks for good, running ones too."""
    _steer(target, lambda bundle, task: bundle.cancel(task), "Cancelled", as_json)


def hold(target: Target, as_json: AsJson = False) -> None:
    """Keep tasks from running until they are released. Running ones are stopped."""
    _steer(target, Bundle.hold, "Held", as_json)


def release(target: Target, as_json: AsJson = False) -> None:
    """Let held tasks run."""
    _steer(target, Bundle.release, "Released", as_json)


def retry(
    target: Target,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Discard their checkpoints, and start from the inputs.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Queue failed and cancelled tasks again, or start such nodes of a DAG again."""
    _steer(target, lambda bundle, task: bundle.retry(task, fresh=fresh), "Retrying", as_json)


def edit(
    target: Target,
    settings: Annotated[
        list[str], typer.Argument(metavar="KEY=VALUE...", help="Such as request_memory=4GB. Empty unsets.")
    ],
    as_json: AsJson = False,
) -> None:
    """Change what tasks ask for, with the keys of a submit file. Running tasks get it for their next attempt."""
    changes = _changes(parse_pairs(settings))

    def apply(bundle: Bundle, task: int | None) -> int:
        return int(bundle._api.call("PATCH", f"bundles/{bundle.number}/needs", changes, index=task))

    _steer(target, apply, "Edited", as_json)


def _steer(target: str, action: Callable[[Bundle, int | None], int], verb: str, as_json: bool) -> None:
    bundle, task = find_target(target)
    changed = action(bundle, task)
    status = bundle.status()
    if changed and (status.active or status.unfetched or status.open):
        follow(bundle._api, bundle._home, bundle.number)
    noun = counts_shown(status)[0] if verb == "Retrying" else "task"
    text = f"{verb} {counted(changed, noun)}. Bundle {bundle.number}: {tally(status)}."
    report(as_json, {"bundle": bundle.number, "changed": changed, "states": status.states}, text)
    if changed and verb in ("Retrying", "Released") and "queued" in status.states and "running" not in status.states:
        _warn_if_stuck(bundle, task)


def _warn_if_stuck(bundle: Bundle, task: int | None) -> None:
    """A `run` takes its pilot away when it ends, so what is queued afterwards would wait in silence."""
    if stuck := next((reason for reason in bundle.why(task) if reason.get("stuck")), None):
        again = " If `towline run` began the bundle, repeat that command." * (stuck["kind"] == "no_pilots")
        warn(f"{counted(stuck['count'], 'task')} cannot start: {stuck['message']}. {stuck['fix'] or ''}{again}".strip())


def _changes(settings: dict[str, str]) -> dict[str, Any]:
    """An empty value unsets its key."""
    if any(re.search(r"\$\w*\(", value) for value in settings.values()):
        raise InputError("an edit cannot use macros", fix="Give all the tasks one value, or edit them one by one.")
    goals = [value for key, value in settings.items() if key.lower() == "optimize"]
    settings = {key: value for key, value in settings.items() if key.lower() != "optimize"}
    changes = _read({key: value for key, value in settings.items() if value.strip()})
    if goals:  # a file would need finish_by beside it, which the tasks may have already
        changes["optimize"] = parse_goal(goals[-1].strip() or "none")
    for key in (key for key, value in settings.items() if not value.strip()):
        # Any value shows what the key stands for.
        for name, value in _read({key: "1"}).items():
            is_table = name in ("attributes", "policy")
            changes[name] = changes.get(name, {}) | dict.fromkeys(value) if is_table else changes.get(name)
    return changes


def _read(settings: dict[str, str]) -> dict[str, Any]:
    """The keys mean what they mean in a submit file, so its reader reads them."""
    from towline_core.submit import read_submit_file

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "edit")
        path.write_text("executable = unchanged\nqueue\n")
        description = read_submit_file(path, macros=settings)
    changes = {key: value for key, value in description.parts[0].template.items() if key != "executable"}
    if typos := [warning for warning in description.warnings if "is not a key" in warning]:
        raise InputError(typos[0], fix=_EDITABLE)
    is_editable = (changes or not settings) and changes.keys() <= _EDITABLE_KEYS
    if not is_editable or description.refusals or "executable" in map(str.lower, settings):
        raise InputError(f"cannot edit {', '.join(settings)}", fix=_EDITABLE)
    if description.lateness:
        raise description.lateness
    for warning in description.warnings:
        warn(warning)
    return changes
