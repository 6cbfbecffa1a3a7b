"""`each`: `run` without a submit file."""

import os
import re
import shlex
import sys
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from towline._each.indexes import parse_indexes
from towline._each.items import read_items, split_command
from towline._embedded.windows import refuse_on_windows
from towline._submit.commands import flexibility
from towline._submit.submission import json_digest
from towline._warnings import warn
from towline.cli.arguments import AsJson, parse_option
from towline.cli.output import ON_VARIABLE, print_json, print_json_list
from towline.cli.placing import chosen_place
from towline.cli.run_steps import Request
from towline.cli.running import Cpus, Detach, Fresh, Sites, carry_out, check_choice, pilot_args, prepare, read_sites
from towline.cli.screens import screen_on
from towline_core.errors import InputError
from towline_wire.units import parse_duration, parse_size

if TYPE_CHECKING:
    from towline._each.work import Needs, Work

_LINES_AT_ONCE = 1000
_ITEMS, _NEEDS = "Items and output", "What each command needs"


def each(
    words: Annotated[list[str] | None, typer.Argument(metavar="COMMAND ::: ITEM", show_default=False)] = None,
    array: Annotated[
        str | None, typer.Option(metavar="INDEXES", help="Run a Slurm array script, for indexes such as 1-1000%50.")
    ] = None,
    jobs: Annotated[int | None, typer.Option("--jobs", "-j", min=1, help="How many run at once.")] = None,
    cpus: Cpus = None,
    site: Sites = None,
    detach: Detach = False,
    fresh: Fresh = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on although the array script changed.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the commands, and run nothing.")] = False,
    null: Annotated[
        bool, typer.Option("--null", "-0", help="NULs separate the items, not newlines.", rich_help_panel=_ITEMS)
    ] = False,
    colsep: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Split items into {1}, {2} and so on.", rich_help_panel=_ITEMS)
    ] = None,
    quote: Annotated[
        bool, typer.Option("--quote", "-q", help="Keep the command's words as they are.", rich_help_panel=_ITEMS)
    ] = False,
    keep_order: Annotated[
        bool, typer.Option("--keep-order", "-k", help="Show output in the items' order.", rich_help_panel=_ITEMS)
    ] = False,
    cpus_per_task: Annotated[int | None, typer.Option(min=1, help="Cores. Default: 1.", rich_help_panel=_NEEDS)] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="Such as 4GB.", rich_help_panel=_NEEDS)] = None,
    gpus: Annotated[int | None, typer.Option(min=0, help="Whole GPUs.", rich_help_panel=_NEEDS)] = None,
    time: Annotated[
        str | None, typer.Option(metavar="DURATION", help="A limit, such as 20m.", rich_help_panel=_NEEDS)
    ] = None,
    max_retries: Annotated[
        int | None, typer.Option(min=0, help="Further tries after a failure.", rich_help_panel=_NEEDS)
    ] = None,
    finish_by: Annotated[
        str | None, typer.Option(metavar="TIME", help="A deadline, such as 12h or 08:00.", rich_help_panel=_NEEDS)
    ] = None,
    optimize: Annotated[
        str | None, typer.Option(metavar="carbon", help="Use cleaner power, in time.", rich_help_panel=_NEEDS)
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a command for each item, as GNU parallel does, or a Slurm array script, here or on clusters.

    towline each 'gzip {}' ::: *.fq

    towline each --array 1-1000%50 job.sh

    {} is the item, {.} lacks its extension, {/} is its base name, {//} its folder and {#} its number.
    {1} and {2} come from the first list and the second. Without lists, items come on standard input.
    """
    # Other commands have no use for these.
    from towline._each.work import Needs
    from towline.cli.each_run import EachClient, EachRun

    check_choice(fresh, resume)
    _check_place()
    flags = Needs(
        cpus=cpus_per_task,
        memory=None if memory is None else parse_option("--memory", parse_size, memory),
        gpus=gpus,
        max_runtime=None if time is None else parse_option("--time", _duration_with_unit, time),
        max_retries=max_retries,
        max_materialize=jobs,
        **flexibility(finish_by, optimize),
    )
    work = _read_work(words or [], array, flags, null=null, colsep=colsep, quote=quote)
    if work is None:
        warn("there are no items, so there is nothing to run")
        if as_json:
            print_json({"count": 0, "tasks": []} if dry_run else {"bundle": None, "count": 0, "states": {}})
        return
    sites = read_sites(site)
    if dry_run:
        _print_commands(work, as_json)
        return
    if jobs and not (cpus or sites):
        cpus = min(jobs, work.count) * (work.needs.cpus or 1)  # as in parallel, more may run than there are cores
    request = Request(
        command="each",
        file=work.name if work.prints else (words or [""])[0],
        key=json_digest(["each", str(Path.cwd()), work.identity()]),
        describe=cache(work.describe),
        sites=sites,
        pilot_args=pilot_args(cpus, sites),
        fresh=fresh,
        resume=resume,
        detach=detach,
    )
    prepare(request)
    carry_out(EachRun(EachClient(), request, work, in_order=keep_order, as_json=as_json), as_json)


def _check_place() -> None:
    refuse_on_windows("run `each`")
    if chosen_place():
        fix = f"Leave out --on, and unset {ON_VARIABLE}. On the login node itself, use --site and --detach."
        raise InputError("`each` works in this folder, so it cannot use a broker on a login node", fix=fix)


def _duration_with_unit(text: str) -> float:
    if re.fullmatch(r"[0-9.]+", text.strip()):
        raise ValueError(f"{text} could be seconds, as elsewhere, or minutes, as in Slurm; write {text}s or {text}m")
    return parse_duration(text)


def _read_work(
    words: list[str], array: str | None, flags: "Needs", *, null: bool, colsep: str | None, quote: bool
) -> "Work | None":
    """None if there are no items."""
    from towline._each.arrays import Array
    from towline._each.batch_script import names_an_array
    from towline._each.commands import Commands

    command, lists = split_command(words)
    if array is not None or (command and not lists and names_an_array(command[0])):
        if lists or null or colsep is not None or quote:
            fix = "Leave out :::, --null, --colsep and --quote. The script reads $SLURM_ARRAY_TASK_ID."
            raise InputError("an array has indexes, and takes no items", fix=fix)
        return Array(command, None if array is None else parse_option("--array", parse_indexes, array), flags)
    items = read_items(lists, null=null, colsep=colsep)
    return Commands(shlex.join(command) if quote else " ".join(command), items, flags) if items else None


def _print_commands(work: "Work", as_json: bool) -> None:
    lines = (work.command_line(index, 1) for index in range(work.count))
    if as_json:
        before = f'{{"count": {work.count}, "tasks": '
        print_json_list(({"command": line, **work.needs.given} for line in lines), before=before, after="}")
        return
    with screen_on(sys.stdout) as screen:
        while page := list(islice(lines, _LINES_AT_ONCE)):
            screen.write(os.fsencode("\n".join(page) + "\n"))
