"""`pilot`."""

import re
from typing import Annotated

import typer

from towline._embedded.pilot import become_pilot
from towline.cli.arguments import connect, parse_option, parse_pairs
from towline_core.classad import ClassAdSyntaxError, parse
from towline_core.errors import InputError
from towline_wire.units import parse_duration, parse_size


def pilot(
    cpus: Annotated[int | None, typer.Option(min=1, help="Default: all that this process may use.")] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="Default: all.")] = None,
    gpus: Annotated[int | None, typer.Option(min=0, help="Default: all that are visible.")] = None,
    walltime: Annotated[str | None, typer.Option(metavar="DURATION", help="Be gone after this long.")] = None,
    idle_timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="Leave when idle this long, or `never`.")
    ] = "20m",
    attr: Annotated[list[str] | None, typer.Option(metavar="NAME=EXPR", help="Advertise a ClassAd attribute.")] = None,
    users: Annotated[str, typer.Option(metavar="A,B", help="Whom to serve. Default: yourself.")] = "",
    share: Annotated[str | None, typer.Option(metavar="trusted", help="Its users trust each other.")] = None,
) -> None:
    """Join this machine to the pool, in the foreground. TERM or Ctrl-C hands its tasks back."""
    if share not in (None, "trusted"):
        raise InputError(f"--share cannot be {share!r}", fix="Write --share trusted, or leave it out.")
    values = {
        "cpus": cpus,
        "gpus": gpus,
        "memory": memory and parse_option("--memory", parse_size, memory),
        "walltime": walltime and parse_option("--walltime", parse_duration, walltime),
        "idle-timeout": "inf"
        if idle_timeout == "never"
        else parse_option("--idle-timeout", parse_duration, idle_timeout),
    }
    args = [f"--{name}={value}" for name, value in values.items() if value is not None]
    args += [f"--attr={_attribute(name, text)}" for name, text in parse_pairs(attr).items()]
    client = connect()
    terms = {"users": re.findall(r"[^,\s]+", users), "trusted": share == "trusted"}
    become_pilot(client._home, client._api.login, client._api.call("POST", "pilot-tokens", terms), args)


def _attribute(name: str, text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise InputError(f"--attr: {name!r} cannot name an attribute", fix="Use letters, digits and _.")
    try:
        parse(text)
    except ClassAdSyntaxError as error:
        raise InputError(
            f"--attr {name}={text}: {error.cause}", fix=f"Text needs quotes: --attr '{name}=\"text\"'."
        ) from None
    return f"{name}={text}"
