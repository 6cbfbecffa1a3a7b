"""`pilot`."""

import os
import re
import sys
import time
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NoReturn

import typer

from towline._embedded.pilot import become_pilot
from towline._home import home_folder
from towline.cli.arguments import connect, parse_option, parse_pairs
from towline.cli.output import note
from towline.cli.service_files import launchd_agent, systemd_unit
from towline_core.classad import ClassAdSyntaxError, parse
from towline_core.errors import InputError, TowlineError, UnreachableError
from towline_pilot.desktop.hours import Hours
from towline_pilot.energy.statement import VARIABLES
from towline_wire.units import parse_duration, parse_size

_RETRY_SECONDS = 2.0


def _for_desktops(text: str, **settings: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Desktops", **settings)


def pilot(
    cpus: Annotated[int | None, typer.Option(min=1, help="Default: all that it may use; on a desktop, half.")] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="Default: all; on a desktop, half.")] = None,
    gpus: Annotated[int | None, typer.Option(min=0, help="Default: all that are visible.")] = None,
    walltime: Annotated[str | None, typer.Option(metavar="DURATION", help="Be gone after this long.")] = None,
    idle_timeout: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION", help="Leave when idle this long. Default: 20m; for a desktop or a service, `never`."
        ),
    ] = None,
    attr: Annotated[list[str] | None, typer.Option(metavar="NAME=EXPR", help="Advertise a ClassAd attribute.")] = None,
    users: Annotated[str | None, typer.Option(metavar="A,B", help="Whom to serve. Default: yourself.")] = None,
    share: Annotated[str | None, typer.Option(metavar="trusted", help="Its users trust each other.")] = None,
    cloud: Annotated[
        str | None, typer.Option(metavar="ec2|gce|azure", help="Leave when this cloud gives notice of preemption.")
    ] = None,
    desktop: Annotated[
        bool,
        typer.Option("--desktop", help="Work only while nobody uses it, on mains power.", rich_help_panel="Desktops"),
    ] = False,
    hours: Annotated[
        str | None, _for_desktops("When it may work, like 19:00-07:00,sat,sun. Default: always.", metavar="TIMES")
    ] = None,
    idle_after: Annotated[
        str | None, _for_desktops("Work this long after the last input. Default: 5m.", metavar="DURATION")
    ] = None,
    max_load: Annotated[
        int | None,
        _for_desktops(
            "Rest while someone is logged in and other programs use more of the CPUs. Default: 25. 100 is no limit.",
            metavar="PERCENT",
            min=1,
            max=100,
        ),
    ] = None,
    print_service: Annotated[
        bool, typer.Option("--print-service", help="Print a systemd or launchd file that runs this pilot, and exit.")
    ] = False,
) -> None:
    """Join this machine to the pool, in the foreground. TERM or Ctrl-C hands its tasks back."""
    if sys.platform == "win32":
        raise TowlineError("a pilot needs Linux or macOS", fix="Start it in WSL, or on another machine.")
    if share not in (None, "trusted"):
        raise InputError(f"--share cannot be {share!r}", fix="Write --share trusted, or leave it out.")
    if cloud not in (None, "ec2", "gce", "azure"):
        raise InputError(f"--cloud cannot be {cloud!r}", fix="Write ec2, gce or azure.")
    idle_timeout = idle_timeout or ("never" if desktop or print_service else "20m")
    limits = {"cpus": cpus, "gpus": gpus, "memory": memory, "walltime": walltime, "idle-timeout": idle_timeout}
    manners = {"hours": hours, "idle-after": idle_after, "max-load": max_load}
    if not desktop and (stray := _flags(manners)):
        raise InputError(f"{stray[0].partition('=')[0]} is only for desktops", fix="Add --desktop.")
    given = {name: value for name, value in (limits | manners).items() if value is not None}
    plain = _flags({name: _plain(name, str(value)) for name, value in given.items()})
    common = [f"--attr={_attribute(name, text)}" for name, text in parse_pairs(attr).items()]
    common += [*(["--desktop"] if desktop else []), *_flags({"cloud": cloud})]
    if print_service:
        _print_service([*common, *_flags(given | {"users": users, "share": share})], polite=desktop)
    else:
        terms = {"users": re.findall(r"[^,\s]+", users or ""), "trusted": share == "trusted"}
        if users or share:
            note("All whom this pilot serves gain your Unix account's access.")
            note("Unless you are an admin, each must first accept you, with `towline consent accept`.")
        _join([*common, *plain, *(["--orphan-timeout=inf"] if desktop else [])], terms, patient=desktop)


def _join(args: list[str], terms: dict[str, Any], *, patient: bool) -> NoReturn:
    has_said = False
    while True:
        try:
            client = connect()
            become_pilot(client._home, client._api.login, client._api.call("POST", "pilot-tokens", terms), args)
        except UnreachableError as error:
            if not patient:
                raise
            if not has_said:
                note(f"Waiting for the broker: {error.cause}")
            has_said = True
            time.sleep(_RETRY_SECONDS)


def _print_service(flags: list[str], *, polite: bool) -> None:
    argv = [sys.executable, "-P", "-m", "towline", "pilot", *flags]
    kept = ("PATH", "TOWLINE_URL", "TOWLINE_PIN", *VARIABLES.values())
    environment = {name: os.environ[name] for name in kept if os.environ.get(name)}
    environment["TOWLINE_HOME"] = str(home_folder())
    is_mac = sys.platform == "darwin"
    service = launchd_agent(argv, environment) if is_mac else systemd_unit(argv, environment, polite=polite)
    print(service.text, end="", flush=True)
    note(service.instructions)
    note("It holds no token. To join a shared broker, save your login first with `towline login URL`.")


def _flags(values: Mapping[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def _plain(name: str, text: str) -> object:
    """An option's value as the zipapp takes it."""
    if (name, text) == ("idle-timeout", "never"):
        return "inf"
    if name == "idle-after":
        # In a list, since zero is allowed here.
        return parse_option("--idle-after", lambda text: [parse_duration(text)], text)[0]
    parsers: dict[str, Callable[[str], object]] = {
        "memory": parse_size,
        "walltime": parse_duration,
        "idle-timeout": parse_duration,
        "hours": Hours,
    }
    return parse_option(f"--{name}", parsers[name], text) if name in parsers else text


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
