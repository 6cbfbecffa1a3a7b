"""`status`, `tasks`, `attempts`, `logs`, `why` and `pilots`."""

import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any, BinaryIO, cast

import typer

from towline._bundle import Bundle
from towline._client import Client
from towline._dag.bundle import DagBundle, with_nodes
from towline._dag.files import is_dag
from towline._dag.status import DagStatus
from towline._status import Status, all_bundles
from towline.cli.arguments import AsJson, BundleNumber, Target, connect, find_bundle, find_target
from towline.cli.following import STREAMS, follow_task
from towline.cli.moments import stamp
from towline.cli.output import (
    JsonString,
    note,
    print_json,
    print_json_list,
    print_table,
    report,
    say,
    summary,
    tally,
    time_left,
)
from towline.cli.reasons import last_words, show_reasons
from towline.cli.screens import screen_for
from towline_core.errors import InputError
from towline_core.wording import moment
from towline_wire.text import one_entry
from towline_wire.units import format_duration, format_size

_MOST_ESTIMATED = 20


def status(
    bundle: Annotated[str | None, typer.Argument(metavar="[BUNDLE]", help="Default: all of yours.")] = None,
    as_json: AsJson = False,
) -> None:
    """Count the tasks in each state, and estimate when they will have finished."""
    if bundle is not None:
        found = find_bundle(bundle).status()
        report(
            as_json,
            asdict(found),
            summary(found) + _finish_line(found) + _deadline_line(found) + _fetch_advice([found]),
        )
        return
    client = connect()
    everything = [_by_nodes(client, each) for each in all_bundles(client._api, _MOST_ESTIMATED)][::-1]
    if as_json:
        print_json_list(map(asdict, everything))
        return
    rows = (
        (
            each.bundle,
            each.name,
            each.owner,
            time.strftime("%F %R", time.localtime(each.submitted)),
            each.count,
            tally(each) + (" (nodes)" if isinstance(each, DagStatus) else "") + (" (paused)" if each.paused else ""),
            _time_left(each),
        )
        for each in everything
    )
    header = ("BUNDLE", "NAME", "OWNER", "SUBMITTED", "TASKS", "STATES", "LEFT")
    print_table(header, rows, if_empty="No bundles yet. Try `towline run FILE`.")
    if advice := _fetch_advice(everything):
        say(advice.strip())


def tasks(bundle: BundleNumber, as_json: AsJson = False) -> None:
    """List a bundle's tasks, with how and where each ended."""
    found = find_bundle(bundle)
    if as_json:
        print_json_list(found.tasks())
        return
    has_nodes = isinstance(found, DagBundle)
    rows = (
        (
            f"{found.number}.{task['index']}",
            *([task["node"]] if has_nodes else []),
            *(task["state"], task["exit_code"], task["attempts"], task["site"]),
            *(_maybe(format_duration, task["runtime"]), _maybe(format_duration, task["cpu_time"])),
            *(_maybe(format_size, task["peak_memory"]), task["reason"] or _duplicate_note(task["duplicate"])),
        )
        for task in found.tasks()
    )
    print_table(
        ("TASK", *["NODE"] * has_nodes, "STATE", "EXIT", "ATTEMPTS", "SITE", "RAN", "CPU", "MEMORY", "REASON"), rows
    )


def attempts(task: Annotated[str, typer.Argument(help="Such as 7.3.")], as_json: AsJson = False) -> None:
    """List each attempt of a task, with its host, Unix account and batch job, and the task's checkpoint."""
    bundle, index = _one_task(task)
    history = bundle._api.get(f"bundles/{bundle.number}/tasks/{index}/attempts")
    if as_json:
        print_json(history)
        return
    rows = (
        (
            *(each["number"], _moment(each["started"]), _maybe(format_duration, each["runtime"])),
            *(each["outcome"] or "running", each["exit_code"]),
            *(place["site"], place["host"], place["account"], place["job_id"]),
        )
        for each in history["attempts"]
        for place in each["places"]
    )
    header = ("ATTEMPT", "STARTED", "RAN", "OUTCOME", "EXIT", "SITE", "HOST", "ACCOUNT", "JOB")
    print_table(header, rows, if_empty=f"Task {bundle.number}.{index} has not started yet.")
    for each in (each for each in history["attempts"] if each["gpu_clock"] or each["clock_refusal"]):
        say(one_entry(f"Attempt {each['number']} ran at {_clock_note(each)}."))
    for each in history["duplicates"]:
        say(one_entry(f"Attempt {each['of']} was duplicated, since {each['reason']}: {_duplicate_note(each)}."))
    if saved := history["checkpoint"]:
        say(f"Checkpoint {saved['number']}, of {format_size(saved['size'])}, was saved at {_moment(saved['saved'])}.")


def logs(
    task: Annotated[str, typer.Argument(help="Such as 7.3.")],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Show it as it comes, until the task ends.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what a task printed: its output on our output, and its errors on our errors."""
    if follow and as_json:
        raise InputError("--follow prints text as it comes, so it takes no --json", fix="Leave out one of them.")
    bundle, index = _one_task(task)
    if follow:
        follow_task(bundle, index)
        return
    if as_json:
        for stream in STREAMS:
            opening = "{" if stream == STREAMS[0] else ", "
            sys.stdout.write(f'{opening}"{stream}": ')
            with JsonString() as text:
                bundle.copy_stream(index, stream, cast(BinaryIO, text))
        print("}")
        return
    for stream in STREAMS:
        with screen_for(stream) as ours:
            bundle.copy_stream(index, stream, ours)
    if (state := _task(bundle, index)["state"]) in ("queued", "running"):
        note(f"Task {bundle.number}.{index} is {state}. `towline logs -f {bundle.number}.{index}` follows it.")


def why(target: Target, as_json: AsJson = False) -> None:
    """Explain why tasks wait, are held or failed."""
    bundle, index = find_target(target)
    reasons, found = bundle.why(index), bundle.status()
    if as_json:
        for reason in reasons:
            reason["stderr"] = last_words(bundle, reason["task"], "stderr") if reason["kind"] == "failed" else None
        print_json({"bundle": bundle.number, "task": index, "states": found.states, "reasons": reasons})
        return
    if index is None:
        say(summary(found))
    else:
        task = _task(bundle, index)
        where = f" on {task['host']}, at site {task['site']}" if task["state"] == "running" else ""
        node = f", of node {one_entry(str(bundle.node_of(index)))}," if isinstance(bundle, DagBundle) else ""
        say(f"Task {bundle.number}.{index}{node} is {task['state']}{where}.")
    show_reasons(bundle, reasons, say)


def pilots(as_json: AsJson = False) -> None:
    """List the pilots that are connected."""
    listing = connect()._api.get("pilots")
    if as_json:
        print_json(listing)
        return
    rows = (
        (
            *(pilot["pilot"], pilot["host"], pilot["site"], f"{pilot['busy_cpus']}/{pilot['cpus']}"),
            *(format_size(pilot["memory"]), pilot["gpus"], _maybe(format_duration, pilot["time_left"])),
            *(f"{format_duration(pilot['silent_for'])} ago", pilot["resting"]),
        )
        for pilot in listing
    )
    header = ("PILOT", "HOST", "SITE", "CPUS_BUSY", "MEMORY", "GPUS", "TIME_LEFT", "HEARD", "TAKES_NO_TASK_AS")
    print_table(header, rows, if_empty="No pilot is connected. `towline pilot` joins this machine.")


def _by_nodes(client: Client, status: Status) -> Status:
    if not is_dag(status.name or ""):
        return status
    return with_nodes(client._bundle(status.bundle, status.count)).status()


def _one_task(target: str) -> tuple[Bundle, int]:
    bundle, index = find_target(target)
    if index is None and bundle.count > 1:
        fix = f"Name one, such as {bundle.number}.0."
        raise InputError(f"bundle {bundle.number} has {bundle.count} tasks", fix=fix)
    return bundle, index or 0


def _moment(seconds: float) -> str:
    return time.strftime("%FT%T", time.localtime(seconds))


def _task(bundle: Bundle, index: int) -> Any:
    return bundle._api.get(f"bundles/{bundle.number}/tasks", first=index, limit=1)[0]


def _clock_note(attempt: dict[str, Any]) -> str:
    clock, refusal = attempt["gpu_clock"], attempt["clock_refusal"]
    if not clock:
        return f"its GPUs' full clock, though a lower one was asked for: {refusal}"
    return f"a GPU clock of {clock} MHz" + (f", but not on every node: {refusal}" if refusal else "")


def _duplicate_note(duplicate: dict[str, Any] | None) -> str | None:
    if duplicate is None:
        return None
    fate = {"took over": f"took over as attempt {duplicate['of'] + 1}", "ended": "never started"}.get(
        duplicate["state"], f"is {duplicate['state']}"
    )
    if duplicate["state"] == "ended" and duplicate["started"]:
        code = "" if duplicate["exit_code"] is None else f" with code {duplicate['exit_code']}"
        fate = f"did not count ({duplicate['outcome']}{code}, after {format_duration(duplicate['runtime'] or 0.0)})"
    return f"its duplicate on {duplicate['host']} {fate}"


def _finish_line(status: Status) -> str:
    if status.finish is None:
        return ""
    return f"\nIt should finish in {time_left(status.finish)}, around {stamp(status.finish, '%F %R')}."


def _time_left(status: Status) -> str | None:
    left = time_left(status.finish) if status.finish else None
    return f"{left or ''} (finish_by at risk)".lstrip() if status.at_risk else left


def _deadline_line(status: Status) -> str:
    if status.finish_by is None:
        return ""
    standing = "has passed:" if status.finish_by < time.time() else "is at risk:" if status.at_risk else "is"
    return f"\nIts finish_by {standing} {moment(status.finish_by, time.time())}."


def _fetch_advice(statuses: list[Status]) -> str:
    """The client that holds a bundle open takes its outputs itself."""
    waiting = (each.bundle for each in statuses if each.unfetched and not each.open)
    return "".join(f"\nOutputs of bundle {number} await `towline fetch {number}`." for number in waiting)


def _maybe(render: Callable[[float], str], value: float | None) -> str | None:
    return None if value is None else render(value)
