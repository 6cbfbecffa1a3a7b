"""The `towline` command."""

import os
import sys
import warnings
from importlib import import_module
from typing import Annotated

import typer

from towline._warnings import TowlineWarning
from towline.cli.help import Command, Group
from towline.cli.output import complain
from towline.cli.placing import On, choose_place
from towline_core.errors import InputError, TowlineError

# By the panels of the help: each command or group, with the module and the name that it has there.
_PANELS = {
    "Run work": {
        "run": "running.run",
        "each": "each.each",
        "submit": "submitting.submit",
        "wait": "submitting.wait",
        "fetch": "submitting.fetch",
    },
    "Look": {
        "status": "inspecting.status",
        "top": "top.top",
        "dashboard": "dashboard.dashboard",
        "tasks": "inspecting.tasks",
        "attempts": "inspecting.attempts",
        "logs": "inspecting.logs",
        "why": "inspecting.why",
        "graph": "graph.graph",
        "pilots": "inspecting.pilots",
        "usage": "accounting.usage",
        "audit": "auditing.audit",
    },
    "Steer": {
        "cancel": "steering.cancel",
        "hold": "steering.hold",
        "release": "steering.release",
        "retry": "steering.retry",
        "edit": "steering.edit",
        "purge": "purging.purge",
    },
    "Set up": {
        "broker": "serving.broker",
        "worker": "serving.worker",
        "stop": "serving.stop",
        "pilot": "piloting.pilot",
        "login": "serving.login",
        "logout": "serving.logout",
        "limit": "admin.limit",
        "quota": "users.quota",
        "site": "sites.app",
        "user": "users.user",
        "token": "tokens.app",
        "consent": "users.consent",
        "group": "admin.group",
        "image": "image.app",
        "simulate": "simulating.simulate",
        "completion": "completing.completion",
    },
    "Look after the broker": {
        "backup": "operating.backup",
        "restore": "operating.restore",
        "check": "operating.check",
        "move-store": "operating.move_store",
    },
}


def application(first_word: str | None = None) -> typer.Typer:
    """If that word is a command, no other is loaded: all together would take longer than most commands do."""
    app = typer.Typer(cls=Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_towline)
    everything = [(panel, name, place) for panel, commands in _PANELS.items() for name, place in commands.items()]
    for panel, name, place in [entry for entry in everything if entry[1] == first_word] or everything:
        module_name, _, attribute = place.partition(".")
        module = import_module(f"towline.cli.{module_name}")
        if isinstance(command := getattr(module, attribute), typer.Typer):
            for subcommand in command.registered_commands:
                subcommand.cls = Command
            app.add_typer(command, name=name, cls=Group, rich_help_panel=panel)
        else:
            kind = import_module("towline.cli.each_words").EachCommand if name == "each" else Command
            app.command(name, rich_help_panel=panel, cls=kind)(command)
    return app


def command_panels() -> dict[str, str]:
    """By command, without loading any."""
    return {name: panel for panel, commands in _PANELS.items() for name in commands}


def __getattr__(name: str) -> typer.Typer:
    """`app` is the whole application."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return application()


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version  # slow to load

        print("towline", version("towline"))
        raise typer.Exit


def _towline(
    context: typer.Context,
    on: On = None,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Run many tasks on clusters and desktops. Start with `towline run FILE`, for an HTCondor submit file."""
    choose_place(on, context.invoked_subcommand)


def main(app: typer.Typer | None = None) -> None:
    warnings.simplefilter("always", TowlineWarning)
    warnings.showwarning = lambda message, *_: complain("warning", str(message))
    try:
        (app or application(*sys.argv[1:2]))(prog_name="towline")
    except TowlineError as error:
        complain("error", str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        complain("error", f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(1)
