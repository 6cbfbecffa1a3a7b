"""`token` and its commands."""

import time
from dataclasses import replace
from typing import Annotated, Any

import typer

from towline._api import Api
from towline._login import is_brokers_token, keep_rotated
from towline.cli.arguments import AsJson, parse_option
from towline.cli.moments import parse_past, stamp
from towline.cli.output import note, print_json, print_table, report, report_token
from towline.cli.placing import chosen_client
from towline_core.errors import InputError
from towline_core.wording import counted, listed
from towline_wire.units import parse_duration

app = typer.Typer(help="List, create, rotate and revoke tokens.", no_args_is_help=True)

_User = Annotated[str | None, typer.Option(metavar="NAME", help="For an admin: whose tokens.")]
_Lifetime = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Such as 30d. Only an admin may give over 365d, or `never`.")
]
_Id = Annotated[int | None, typer.Argument(metavar="[ID]", min=1, max=2**62 - 1, help="From `token list`.")]


@app.command("list")
def list_tokens(
    user: _User = None,
    ended: Annotated[
        bool, typer.Option("--all", help="Also those that have ended, or whose pilots have gone.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List your tokens, with your pilots' and agents'. An admin sees everyone's."""
    api = chosen_client()._api
    found: list[dict[str, Any]] = []
    while page := api.get("tokens", user=user, ended=ended, after=found[-1]["id"] if found else 0):
        found += page
    if as_json:
        print_json(found)
        return
    rows = (
        (
            *(each[key] for key in ("id", "user", "role", "name")),
            "current" if each["current"] else each["state"],
            *(stamp(each[key]) for key in ("created", "used", "expires")),
            each["made_with"],
        )
        for each in found
    )
    header = ("ID", "USER", "ROLE", "NAME", "STATE", "CREATED", "USED", "EXPIRES", "MADE-WITH")
    print_table(header, rows, if_empty="No tokens.")


@app.command()
def create(
    name: Annotated[str | None, typer.Argument(help="What it is for, such as laptop.")] = None,
    lifetime: _Lifetime = None,
    user: _User = None,
    metrics: Annotated[bool, typer.Option("--metrics", help="For Prometheus: it can only read /metrics.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make a token, which lasts a year by default. It is shown only this once."""
    asked = {"name": name, "user": user, "lifetime": _seconds(lifetime), "metrics": metrics}
    made = chosen_client()._api.call_once("POST", "tokens", asked)
    report_token(as_json, made, _introduced(made))


@app.command()
def rotate(number: _Id = None, lifetime: _Lifetime = None, as_json: AsJson = False) -> None:
    """Replace a token, by default the one in use, and update the saved login. The new one's first use ends the old."""
    client = chosen_client()
    api, asked = client._api, {"lifetime": _seconds(lifetime)}
    me = api.get("me")
    is_current = number in (None, me["token"])
    if is_current and me["brokers_own"] and not is_brokers_token(client._home, api.login.token):
        fix = "Rotate it in the broker's TOWLINE_HOME. For use here, make another with `towline token create`."
        raise InputError("this token is the broker's own login, and the broker's copy would stop working", fix=fix)
    made = api.call("POST", f"tokens/{number or me['token']}/rotation", asked)
    is_saved = is_current and keep_rotated(client._home, api.login.token, made["token"])
    made["saved"] = is_saved
    if is_saved:
        Api(replace(api.login, token=made["token"])).get("me")
        report(as_json, made, f"{_introduced(made)} It is your saved login now, and the old one has ended.")
    else:
        report_token(as_json, made, f"{_introduced(made)} The old one ends when this one is first used.")


@app.command()
def revoke(
    number: _Id = None,
    everything: Annotated[bool, typer.Option("--all", help="All of yours, or of --user, but the one in use.")] = False,
    user: _User = None,
    stolen_since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Also undo what it did since then, such as 3d or 2031-05-04.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """End a token at once, with the tokens, pilots and agents that its user made with it."""
    if (number is not None) == everything or (user is not None and not everything):
        raise InputError("give either a token's ID, or --all", fix="`towline token list` shows the IDs.")
    since = parse_past("--stolen-since", stolen_since)
    stolen_for = None if since is None else -since if since < 0 else time.time() - since
    if stolen_for is not None and stolen_for < 0:
        raise InputError(f"--stolen-since: {stolen_since} has yet to come")
    api = chosen_client()._api
    what = {"user": api.get("me")["user"] if user is None else user} if everything else {"token": number}
    done = api.call("POST", "revocations", {**what, "stolen_for": stolen_for})
    revoked = f"{counted(len(done['tokens']), 'token')}: {listed(list(map(str, done['tokens'])), 20)}"
    report(
        as_json, done, "\n".join([f"Revoked {revoked}." if done["tokens"] else "No token was left.", *effects(done)])
    )
    if stolen_for is None and not as_json:
        note("If it was stolen, repeat this with --stolen-since TIME, and read `towline audit`.")


def effects(done: dict[str, Any]) -> list[str]:
    """Of revoking a token, or of disabling a user."""
    said = []
    if done["pilots"] or done["agents"]:
        away = " and ".join(counted(done[f"{kind}s"], kind) for kind in ("pilot", "agent") if done[f"{kind}s"])
        said.append(f"Turned away {away}. Their tasks went back to the queue.")
    for key, words in (
        ("removed_sites", "Removed the sites {}. Add them again from their own files."),
        ("withdrawn", "Withdrew the consent given to {}."),
        ("held_bundles", "Stopped and held the tasks of bundles {}. `towline release` or `cancel` settles each."),
    ):
        if done.get(key):
            said.append(words.format(listed(list(map(str, done[key])), 20)))
    return said


def _seconds(lifetime: str | None) -> float | str | None:
    return lifetime if lifetime in (None, "never") else parse_option("--lifetime", parse_duration, str(lifetime))


def _introduced(token: dict[str, Any]) -> str:
    ending = "never expires" if token["expires"] is None else f"expires at {stamp(token['expires'], '%Y-%m-%d %H:%M')}"
    return f"Token {token['id']}, for {token['user']}, {ending}."
