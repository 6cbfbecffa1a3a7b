"""`usage`."""

import contextlib
import re
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any

import typer

from towline.cli.arguments import AsJson, connect
from towline.cli.output import print_json, print_table
from towline.cli.spreadsheet import print_csv
from towline_core.errors import InputError
from towline_wire.units import parse_duration

_LABELS = {"user": ("user", "group"), "group": ("group",), "site": ("site",), "bundle": ("bundle", "name", "user")}
_AMOUNTS = ("core", "evicted_core", "lost_core", "idle_core", "cpu", "gpu", "idle_gpu")
_LONGEST_AGO = 1e11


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
    by, span = by or By.USER, {"since": _moment("--since", since), "until": _moment("--until", until)}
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


def _moment(option: str, text: str | None) -> float | None:
    """Unix seconds for a date. A duration becomes negative, and the broker counts it back on its own clock."""
    if text is None:
        return None
    text = text.strip()
    # A number alone could be a year as well as seconds, and 12:30:00 a time of day as well as a duration.
    if re.search("[a-zA-Z]$", text) or re.fullmatch("[0-9]+-[0-9:]{7,}", text):
        with contextlib.suppress(ValueError):
            return -min(max(parse_duration(text), 0.001), _LONGEST_AGO)
    with contextlib.suppress(ValueError, OverflowError, OSError):
        date = f"{text}-01" if re.fullmatch("[0-9]{4}-[0-9]{2}", text) else text
        return max(0.0, datetime.fromisoformat(date).timestamp())
    fix = "Write how long ago, such as 12h or 30d, or a date, such as 2031-05, 2031-05-04 or 2031-05-04T09:00."
    raise InputError(f"{option}: {text!r} is neither a duration nor a date", fix=fix)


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
