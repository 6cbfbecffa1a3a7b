"""`purge`."""

from typing import Annotated

import typer

from towline._warnings import warn
from towline.cli.arguments import AsJson, connect, find_bundle, parse_option
from towline.cli.output import report
from towline_core.wording import counted
from towline_wire.units import format_size, parse_duration

_KEPT = {
    "unfinished": "bundle {0} is kept, as it has tasks that are not over; `towline cancel {0}` ends them",
    "needed": "bundle {0} is kept, as a later bundle that is not done takes its outputs; purge that one too",
    "unfetched": "bundle {0} is kept, as it has outputs that were never fetched; use `towline fetch {0}`, or --force",
}


def purge(
    bundles: Annotated[
        list[str] | None, typer.Argument(metavar="[BUNDLE]...", help="Default: all of yours that have ended.")
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Only those that ended this long ago, such as 7d.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Also give up outputs that were never fetched.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete the broker's copies of inputs, outputs and logs. Your own files and the tasks' states stay."""
    age = parse_option("--older-than", parse_duration, older_than) if older_than else 0.0
    numbers = list(dict.fromkeys(find_bundle(text).number for text in bundles)) if bundles else None
    outcomes = connect()._api.call("POST", "purges", {"bundles": numbers, "older_than": age, "force": force})
    kept = {each["bundle"]: each["kept_for"] for each in outcomes if each["kept_for"]}
    for number, why in kept.items():
        if why == "unfetched" or (numbers and why in _KEPT):
            warn(_KEPT[why].format(number))
    purged = [each["bundle"] for each in outcomes if not each["kept_for"]]
    freed = sum(each["freed"] for each in outcomes)
    document = {"purged": purged, "freed": freed, "kept": [{"bundle": n, "reason": why} for n, why in kept.items()]}
    report(as_json, document, f"Purged {counted(len(purged), 'bundle')}, which freed {format_size(freed)}.")
    if numbers and _KEPT.keys() & kept.values():
        raise typer.Exit(1)
