"""The `towline` command."""

import os
import sys
import warnings
from importlib.metadata import version
from typing import Annotated

import typer

from towline._warnings import TowlineWarning
from towline.cli import (
    accounting,
    admin,
    auditing,
    dashboard,
    each,
    graph,
    image,
    inspecting,
    operating,
    piloting,
    purging,
    running,
    serving,
    sites,
    steering,
    submitting,
    tokens,
    users,
)
from towline.cli.each_words import EachCommand
from towline.cli.output import complain
from towline.cli.placing import On, choose_place
from towline_core.errors import InputError, TowlineError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_PANELS = {
    "Run work": (running.run, each.each, submitting.submit, submitting.wait, submitting.fetch),
    "Look": (
        inspecting.status,
        dashboard.dashboard,
        inspecting.tasks,
        inspecting.attempts,
        inspecting.logs,
        inspecting.why,
        graph.graph,
        inspecting.pilots,
        accounting.usage,
        auditing.audit,
    ),
    "Steer": (steering.cancel, steering.hold, steering.release, steering.retry, steering.edit, purging.purge),
    "Set up": (
        serving.broker,
        serving.worker,
        serving.stop,
        piloting.pilot,
        serving.login,
        serving.logout,
        admin.limit,
        users.quota,
    ),
    "Look after the broker": operating.COMMANDS,
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel, cls=EachCommand if _command is each.each else None)(_command)
_GROUPS = {
    "site": sites.app,
    "user": users.user,
    "token": tokens.app,
    "consent": users.consent,
    "group": admin.group,
    "image": image.app,
}
for _name, _group in _GROUPS.items():
    app.add_typer(_group, name=_name, rich_help_panel="Set up")


def _print_version(wanted: bool) -> None:
    if wanted:
        print("towline", version("towline"))
        raise typer.Exit


@app.callback()
def _towline(
    context: typer.Context,
    on: On = None,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Run many tasks on clusters and desktops. Start with `towline run FILE`, for an HTCondor submit file."""
    choose_place(on, context.invoked_subcommand)


def main() -> None:
    warnings.simplefilter("always", TowlineWarning)
    warnings.showwarning = lambda message, *_: complain("warning", str(message))
    try:
        app(prog_name="towline")
    except TowlineError as error:
        complain("error", str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        complain("error", f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(1)
