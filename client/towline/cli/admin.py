"""`group` and `limit`."""

from typing import Annotated
from urllib.parse import quote

import typer

from towline.cli.arguments import AsJson, connect
from towline.cli.output import print_json, print_table, say
from towline_core.errors import InputError

group = typer.Typer(help="Weigh groups of users for fair share.", no_args_is_help=True)


@group.command("set")
def _group_set(name: str, weight: Annotated[float, typer.Option(help="A user in no group has weight 1.")]) -> None:
    """Set a group's weight. Its members share it."""
    connect()._api.call("PUT", f"groups/{quote(name, safe='')}", {"weight": weight})
    say(f"The group {name} now has weight {weight:g}.")


def limit(
    name: Annotated[str | None, typer.Argument(help="A name used in concurrency_limits.")] = None,
    amount: Annotated[float | None, typer.Argument(min=0, help="How much of it may be in use at a time.")] = None,
    lift: Annotated[bool, typer.Option("--lift", help="Remove the limit.")] = False,
    as_json: AsJson = False,
) -> None:
    """List or set the pool's concurrency limits, such as licences."""
    if (name is not None) != (amount is not None or lift) or (lift and amount is not None):
        raise InputError("give a name with either an amount or --lift", fix="Such as: towline limit matlab 10")
    api = connect()._api
    if name is not None:
        api.call("PUT", f"limits/{quote(name, safe='')}", {"amount": amount})
    limits = api.get("limits")
    if as_json:
        print_json(limits)
    else:
        print_table(
            ("LIMIT", "AMOUNT"), ((key, f"{value:g}") for key, value in limits.items()), if_empty="No limits are set."
        )
