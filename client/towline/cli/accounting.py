"""`usage`."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Annotated, Any, NamedTuple

import typer

from towline.cli.arguments import AsJson, connect, find_target
from towline.cli.energy_columns import UNKNOWN, EnergyColumns, Row
from towline.cli.moments import parse_past
from towline.cli.output import note, print_json, print_table
from towline.cli.spreadsheet import print_csv
from towline_core.errors import InputError, NotFoundError

_LABELS = {"user": ("user", "group"), "group": ("group",), "site": ("site",), "bundle": ("bundle", "name", "user")}
_AMOUNTS = ("core", "evicted_core", "lost_core", "idle_core", "cpu", "gpu", "idle_gpu")
_TASKS_PER_PAGE = 5000


class By(StrEnum):
    USER = "user"
    GROUP = "group"
    SITE = "site"
    BUNDLE = "bundle"


class _Report(NamedTuple):
    """The columns of energy follow those that it names."""

    rows: Sequence[Row]
    header: Sequence[str]
    cells: Callable[[Row], list[object]]
    with_idle: bool = False
    if_empty: str = ""


def usage(
    target: Annotated[
        str | None, typer.Argument(metavar="BUNDLE|TASK", help="Such as 7 or 7.3, for a row for each task.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="So long ago, as in 30d, or a date, as in 2031-05-01.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Likewise. Default: now.")] = None,
    by: Annotated[By | None, typer.Option(case_sensitive=False, help="What each row is for. Default: user.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the time, energy and CO2 that each user, site, bundle or task has used. Only an admin sees others."""
    if as_csv and as_json:
        raise InputError("--csv and --json exclude each other", fix="Leave out one of them.")
    is_plain = since is None and until is None and by is None
    if target is not None and not is_plain:
        raise InputError(
            "--since, --until and --by do not go with a bundle or a task", fix="Leave out one or the other."
        )
    show = _print_json if as_json else _print_csv if as_csv else _print_table
    decimals = 6 if as_csv else 3
    if target is not None:
        show(_of_tasks(target, decimals))
    elif is_plain and not as_csv:
        show(_standings())
    else:
        span = {"since": parse_past("--since", since), "until": parse_past("--until", until)}
        show(_of_span(by or By.USER, span, decimals))


def _of_span(by: By, span: dict[str, Any], decimals: int) -> _Report:
    def cells(row: Row) -> list[object]:
        hours = (_hours(row[f"{name}_seconds"], decimals) for name in _AMOUNTS)
        return [*(row[name] for name in _LABELS[by]), row["attempts"], *hours]

    header = (*_LABELS[by], "attempts", *(f"{name}_hours" for name in _AMOUNTS))
    rows = connect()._api.get("usage/report", by=by.value, **span)
    return _Report(rows, header, cells, with_idle=True, if_empty="Nothing was used in that time.")


def _of_tasks(target: str, decimals: int) -> _Report:
    def cells(row: Row) -> list[object]:
        hours = (_hours(row[name], decimals) for name in ("runtime", "cpu_time"))
        return [bundle.number, row["index"], row["attempts"], *hours]

    bundle, index = find_target(target)
    count = bundle.status().count
    if index is not None and index >= count:
        raise NotFoundError(
            f"bundle {bundle.number} has no task {index}", fix=f"`towline tasks {bundle.number}` lists them."
        )
    firsts, limit = (range(0, count, _TASKS_PER_PAGE), _TASKS_PER_PAGE) if index is None else ([index], 1)
    pages = (bundle._api.get(f"bundles/{bundle.number}/usage", first=first, limit=limit) for first in firsts)
    header = ("bundle", "index", "attempts", "run_hours", "cpu_hours")
    return _Report([row for page in pages for row in page], header, cells, if_empty="No attempt has ended yet.")


def _standings() -> _Report:
    def cells(user: Row) -> list[object]:
        return [
            *(user["user"], user["group"], f"{user['weight']:g}", user["running"], user["queued"], user["attempts"]),
            *(_hours(user[name], 3) for name in ("core_seconds", "cpu_seconds", "gpu_seconds")),
            f"{user['recent_cores']:.3f}",
        ]

    api = connect()._api
    used = {row["user"]: row for row in api.get("usage/report", by="user")}
    rows = [user | {name: used.get(user["user"], UNKNOWN)[name] for name in UNKNOWN} for user in api.get("usage")]
    hours = ("core_hours", "cpu_hours", "gpu_hours")
    return _Report(rows, ("user", "group", "weight", "running", "queued", "attempts", *hours, "recent_cores"), cells)


def _hours(seconds: float, decimals: int) -> str:
    return f"{seconds / 3600:.{decimals}f}"


def _print_json(report: _Report) -> None:
    print_json(report.rows)


def _print_csv(report: _Report) -> None:
    energy = EnergyColumns(report.rows, with_idle=report.with_idle, for_csv=True)
    print_csv((*report.header, *energy.header), (report.cells(row) + energy.cells(row) for row in report.rows))


def _print_table(report: _Report) -> None:
    energy = EnergyColumns(report.rows, with_idle=report.with_idle)
    rows = (report.cells(row) + energy.cells(row) for row in report.rows)
    print_table([name.upper() for name in (*report.header, *energy.header)], rows, if_empty=report.if_empty)
    for line in energy.advice():
        note(line)
