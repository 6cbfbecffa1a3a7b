"""`site`, `user`, `group` and `limit`."""

from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from towline.cli.arguments import AsJson, connect
from towline.cli.output import note, print_json, print_table, report, say
from towline.cli.site_files import add_site
from towline_core.errors import InputError
from towline_core.site_file import read_site_file
from towline_core.wording import counted

site = typer.Typer(help="Register and list clusters.", no_args_is_help=True)
user = typer.Typer(help="Add users, and put them in groups.", no_args_is_help=True)
group = typer.Typer(help="Weigh groups of users for fair share.", no_args_is_help=True)


@site.command("add")
def _site_add(file: Annotated[Path, typer.Argument(metavar="SITE.toml")], as_json: AsJson = False) -> None:
    """Register a cluster, or update one of that name. The broker sends it pilots whenever tasks wait."""
    spec = read_site_file(file)
    add_site(connect(), file, spec, standing=True)
    limits = f"{counted(len(spec.shapes), 'shape')}, at most {counted(spec.max_allocations, 'allocation')} at a time"
    report(as_json, {"site": spec.name}, f"Added site {spec.name}: {limits}.")
    if spec.users or spec.share:
        note("All who use this site run under the broker's Unix account, and so gain that account's access.")


@site.command("list")
def _site_list(as_json: AsJson = False) -> None:
    """List the sites, with their allocations and last error."""
    listing = connect()._api.get("sites")
    if as_json:
        print_json(listing)
        return
    rows = (
        (
            *(each["name"], each["kind"], each["pilots"]),
            ", ".join(f"{count} {state}" for state, count in each["allocations"].items()) or "none",
            *(each["max_allocations"], "; ".join(each["shapes"])),
        )
        for each in listing
    )
    header = ("SITE", "KIND", "PILOTS", "ALLOCATIONS", "CAP", "SHAPES")
    print_table(header, rows, if_empty="No sites. `towline site add SITE.toml` registers one.")
    for each in listing:
        if each["last_error"]:
            say(f"Last error at {each['name']}: {each['last_error']}")


@user.command("add")
def _user_add(
    name: str,
    admin: Annotated[bool, typer.Option("--admin", help="May add users and sites, and see all work.")] = False,
    group: Annotated[str | None, typer.Option(help="For fair share.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add a user. The token is shown only this once."""
    added = connect()._api.call("POST", "users", {"name": name, "admin": admin, "group": group})
    report(
        as_json, added, f"Added {name}. Their token, for `towline login`, is shown only this once:\n{added['token']}"
    )


@user.command("set")
def _user_set(name: str, group: Annotated[str, typer.Option(help="For fair share. Empty for none.")]) -> None:
    """Move a user to a group."""
    connect()._api.call("PATCH", f"users/{quote(name, safe='')}", {"group": group or None})
    say(f"{name} is now in {f'the group {group}' if group else 'no group'}.")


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
