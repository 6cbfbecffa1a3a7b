"""`top`."""

import sys
from typing import Annotated

import typer
from rich.console import Console

from towline.cli.arguments import AsJson, connect, parse_option
from towline.cli.output import print_json
from towline.cli.top.drawing import draw
from towline.cli.top.live import watch
from towline.cli.top.looking import look
from towline_core.errors import InputError
from towline_wire.units import parse_duration

_PIPE_COLUMNS = 200


def top(
    interval: Annotated[str, typer.Option(metavar="DURATION", help="Between two looks.")] = "2s",
    as_json: AsJson = False,
) -> None:
    """Watch the pool, its sites and your bundles. q quits. In a pipe it prints once."""
    seconds = parse_option("--interval", parse_duration, interval)
    if seconds < 1:
        raise InputError("--interval must be at least 1s")
    api = connect()._api
    first, console = look(api), Console()
    if as_json:
        print_json(first)
    elif sys.stdout.isatty() and not console.is_dumb_terminal:
        watch(console, api, first, seconds)
    else:
        for line in draw(first, console.width if sys.stdout.isatty() else _PIPE_COLUMNS):
            print(line.plain.rstrip())
