"""`usage`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from towline.cli.arguments import AsJson, connect
from towline.cli.moments import parse_past
from towline.cli.output import print_json, print_table
from towline.cli.spreadsheet import print_csv
from towline_core.errors import InputError

_LABELS = {"user": ("user", "group"), "group": ("group",), "site": ("site",), "bundle": ("bundle", "name", "user")}
_AMOUNTS = ("core", "evicted_core", "lost_core", "idle_core", "cpu", "gpu", "idle_gpu")


class By(StrEnum):
    USER = "user"
    GROUP = "group"
    SITE = "site"
    BUNDLE = "bundle"


def usage(
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="So long ago, as in 30d, or a date, as in 2031-05-01.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Likewise. Default: now.")] = None,
    by: Annotated[By | None, typer.Option(case_sensitive=False, help="What each row is for. Default: user.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what each user has used, or with any option but --json, idle time too. Only an admin sees others."""
    if as_csv and as_json:
        raise InputError("--csv and --json exclude each other", fix="Leave out one of them.")
    if since is None and until is None and by is None and not as_csv:
        _show_standings(connect()._api.get("usage"), as_json)
        return
    by, span = by or By.USER, {"since": parse_past("--since", since), "until": parse_past("--until", until)}
    listing = connect()._api.get("usage/report", by=by.value, **span)
    header = (*_LABELS[by], "attempts", *(f"{name}_hours" for name in _AMOUNTS))
    if as_json:
        print_json(listing)
    elif as_csv:
        print_csv(header, (_cells(row, by, decimals=6) for row in listing))
    else:
        rows = (_cells(row, by, decimals=3) for row in listing)
        print_table([name.upper() for name in header], rows, if_empty="Nothing was used in that time.")


def _cells(row: dict[str, Any], by: By, decimals: int) -> list[object]:
    hours = (f"{row[f'{name}_seconds'] / 3600:.{decimals}f}" for name in _AMOUNTS)
    return [*(row[name] for name in _LABELS[by]), row["attempts"], *hours]


def _show_standings(listing: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json(listing)
        return
    rows = (
        (
            *(user["user"], user["group"], f"{user['weight']:g}", user["running"], user["queued"], user["attempts"]),
            *(f"{user[name] / 3600:.3f}" for name in ("core_seconds", "cpu_seconds", "gpu_seconds")),
            f"{user['recent_cores']:.3f}",
        )
        for user in listing
    )
    hours = ("CORE_HOURS", "CPU_HOURS", "GPU_HOURS")
    print_table(("USER", "GROUP", "WEIGHT", "RUNNING", "QUEUED", "ATTEMPTS", *hours, "RECENT_CORES"), rows)
