"""`user`, `quota` and `consent`."""

import re
from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import quote

import typer

from towline.cli.arguments import AsJson, connect
from towline.cli.output import print_json, print_table, report, report_token, say
from towline.cli.tokens import effects
from towline_core.errors import InputError
from towline_wire.units import format_size, parse_size

user = typer.Typer(help="Add, list, change and disable users.", no_args_is_help=True)
consent = typer.Typer(help="Choose whose sites and pilots may run your tasks.", no_args_is_help=True)

_ADMIN_HELP = "May add users and sites, and see all work."
_MaxQueued = Annotated[str | None, typer.Option(metavar="N", help="The most tasks that have not ended, or `none`.")]
_MaxStored = Annotated[str | None, typer.Option(metavar="SIZE", help="The most that the broker keeps, or `none`.")]
_Provider = Annotated[str, typer.Argument(metavar="USER", help="The owner of the sites and pilots.")]


@user.command()
def add(
    name: str,
    admin: Annotated[bool, typer.Option("--admin", help=_ADMIN_HELP)] = False,
    group: Annotated[str | None, typer.Option(help="For fair share.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add a user. The token lasts a year, and is shown only this once."""
    added = connect()._api.call_once("POST", "users", {"name": name, "admin": admin, "group": group})
    report_token(as_json, added, f"Added {name}, with a token for `towline login`.")


@user.command("list")
def list_users(as_json: AsJson = False) -> None:
    """List the users, with their use and quotas. Anyone but an admin sees only themselves."""
    listing = connect()._api.get("users")
    if as_json:
        print_json(listing)
    else:
        _print_users(listing)


@user.command("set")
def set_user(
    name: str,
    group: Annotated[str | None, typer.Option(help="For fair share. Empty for none.")] = None,
    max_queued: _MaxQueued = None,
    max_stored: _MaxStored = None,
    admin: Annotated[bool | None, typer.Option("--admin/--no-admin", help=_ADMIN_HELP, show_default=False)] = None,
    as_json: AsJson = False,
) -> None:
    """Change a user's group, quotas or rights. A quota of `default` is the pool's again."""
    changes = _quotas(max_queued, max_stored, may_default=True)
    changes |= {} if group is None else {"group": group or None}
    changes |= {} if admin is None else {"admin": admin}
    if not changes:
        raise InputError("there is nothing to set", fix="Give --group, --max-queued, --max-stored or --admin.")
    changed = connect()._api.call("PATCH", _route("users", name), changes)
    if as_json:
        print_json(changed)
    else:
        _print_users([changed])


@user.command()
def disable(name: str, as_json: AsJson = False) -> None:
    """Refuse a user's tokens, turn their pilots and agents away, and stop and hold their tasks. Nothing is deleted."""
    done = connect()._api.call("PATCH", _route("users", name), {"disabled": True})
    report(as_json, done, "\n".join([f"Disabled {name}.", *effects(done)]))


@user.command()
def enable(name: str, as_json: AsJson = False) -> None:
    """Let a disabled user back in, with the tokens that they had."""
    done = connect()._api.call("PATCH", _route("users", name), {"disabled": False})
    report(as_json, done, f"Enabled {name}. Their held tasks wait for `towline release`.")


def quota(max_queued: _MaxQueued = None, max_stored: _MaxStored = None, as_json: AsJson = False) -> None:
    """Show your use and quotas. With options, an admin sets the default for all who have none of their own."""
    changes, api = _quotas(max_queued, max_stored, may_default=False), connect()._api
    if changes:
        api.call("PATCH", "quotas", changes)
    name, default = api.get("me")["user"], api.get("quotas")
    own = next(each for each in api.get("users") if each["user"] == name)
    if as_json:
        keys = ("user", "queued", "max_queued", "stored", "max_stored")
        print_json({**{key: own[key] for key in keys}, "default": default})
        return
    rows = (
        (kind, shown(own[kind]), *(_limit(each[f"max_{kind}"], shown) for each in (own, default)))
        for kind, shown in (("queued", _count), ("stored", format_size))
    )
    print_table(("QUOTA", "USED", "YOURS", "DEFAULT"), rows)


@consent.command()
def accept(name: _Provider, as_json: AsJson = False) -> None:
    """Let your tasks run on this user's sites and pilots, where those offer to serve you."""
    connect()._api.call("PUT", _route("consents", name))
    said = f"Your tasks may now run on {name}'s sites and pilots, so {name} can read their inputs and secrets."
    report(as_json, {"provider": name, "accepted": True}, said)


@consent.command()
def withdraw(name: _Provider, as_json: AsJson = False) -> None:
    """Keep your tasks from this user's sites and pilots. Those that are there go back to the queue."""
    connect()._api.call("DELETE", _route("consents", name))
    report(as_json, {"provider": name, "accepted": False}, f"Your tasks no longer run on {name}'s sites and pilots.")


@consent.command("list")
def list_providers(as_json: AsJson = False) -> None:
    """List whom you have accepted, and who offers to run your tasks."""
    listing = connect()._api.get("consents")
    if as_json:
        print_json(listing)
        return
    rows = ((each["provider"], each["state"], each["pilots"], ",".join(each["sites"]) or None) for each in listing)
    print_table(("USER", "STATE", "PILOTS", "SITES"), rows, if_empty="Nobody else offers to run your tasks.")
    if any(each["state"] == "offered" for each in listing):
        say("`towline consent accept USER` takes up an offer.")


def _route(collection: str, name: str) -> str:
    if not re.fullmatch(r"\w[\w.@-]*", name):
        raise InputError(f"{name!r} cannot be a user's name")
    return f"{collection}/{quote(name)}"


def _quotas(max_queued: str | None, max_stored: str | None, *, may_default: bool) -> dict[str, Any]:
    words = {"none": None, "default": "default"} if may_default else {"none": None}
    changes: dict[str, Any] = {}
    for key, text, parse, example in (
        ("max_queued", max_queued, _parse_count, "a number such as 100000"),
        ("max_stored", max_stored, parse_size, "a size such as 50GB"),
    ):
        try:
            if text is not None:
                changes[key] = words[text.lower()] if text.lower() in words else parse(text)
        except ValueError:
            option = key.replace("_", "-")
            raise InputError(f"--{option} cannot be {text!r}", fix=f"Give {' or '.join([example, *words])}.") from None
    return changes


def _parse_count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}|[0-9]{1,3}([,_][0-9]{3}){1,5}", text.strip()):
        raise ValueError(text)
    return int(text.replace(",", ""))


def _count(number: float) -> str:
    return f"{number:,}"


def _limit(most: int | None, shown: Callable[[float], str]) -> str:
    return "none" if most is None else shown(most)


def _print_users(listing: list[dict[str, Any]]) -> None:
    rows = (
        (
            *(each["user"], "admin" if each["admin"] else "user", "disabled" if each["disabled"] else "active"),
            *(each["group"], _count(each["queued"]), _limit(each["max_queued"], _count)),
            *(format_size(each["stored"]), _limit(each["max_stored"], format_size)),
        )
        for each in listing
    )
    print_table(("USER", "ROLE", "STATE", "GROUP", "QUEUED", "MAX-QUEUED", "STORED", "MAX-STORED"), rows)
