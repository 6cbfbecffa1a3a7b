"""`audit`."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any

import typer

from towline._api import Api
from towline.cli.arguments import AsJson, connect
from towline.cli.moments import parse_past, stamp
from towline.cli.output import note, print_json, print_table

_PAGE = 1000


def audit(
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 7d, or 2031-05-04T09:00.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Likewise.")] = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Only what they did, or what concerns them.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="The most entries to show.")] = 100,
    before: Annotated[int | None, typer.Option(min=1, metavar="ID", help="Go on from this entry.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show who changed what, newest first. Anyone but an admin sees only what they did, or what concerns them."""
    times = {"since": parse_past("--since", since), "until": parse_past("--until", until)}
    found = list(islice(_entries(connect()._api, before, user=user, limit=min(limit + 1, _PAGE), **times), limit + 1))
    shown = found[:limit]
    if as_json:
        print_json(shown)
    else:
        header = ("ID", "TIME", "USER", "TOKEN", "ACTION", "SUBJECT", "DETAILS")
        print_table(header, map(_row, shown), if_empty="No changes are recorded.")
    if found[limit:]:
        note(f"There are earlier entries. Add --before {shown[-1]['id']}, or raise --limit.")


def _entries(api: Api, before: int | None, **query: Any) -> Iterator[dict[str, Any]]:
    while page := api.get("audit", before=before, **query):
        yield from page
        before = page[-1]["id"]


def _row(entry: dict[str, Any]) -> tuple[object, ...]:
    owner = {} if entry["about"] in (None, entry["subject"]) else {"of": entry["about"]}
    details = " ".join(f"{key}={_word(value)}" for key, value in (owner | entry["details"]).items())
    when = stamp(entry["time"], "%Y-%m-%dT%H:%M:%S")
    return entry["id"], when, entry["user"], entry["token"], entry["action"], entry["subject"], details or None


def _word(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
