"""Which broker a command means: the usual one, or with `--on` the one on a site's login node."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from towline._client import Client
from towline.cli.output import ON_VARIABLE, note
from towline_core.errors import InputError, Position

if TYPE_CHECKING:
    from towline._embedded.remote.client import RemoteClient
    from towline_core.site import SiteSpec

On = Annotated[
    Path | None,
    typer.Option(
        "--on",
        metavar="SITE.toml",
        envvar=ON_VARIABLE,
        help="Use your broker on this site's login node, which works on while this machine sleeps.",
    ),
]

_OF_THIS_MACHINE = ("broker", "stop", "pilot", "login", "logout")


def choose_place(on: Path | None, command: str | None) -> None:
    """The choice is kept in the environment, so that the commands of an `on_finish` share it."""
    if on is None:
        return
    if command in _OF_THIS_MACHINE:
        fix = f"Leave out --on, and unset {ON_VARIABLE}. A broker on a login node leaves by itself once it is idle."
        raise InputError(f"`{command}` concerns this machine, and cannot act on a login node", fix=fix)
    os.environ[ON_VARIABLE] = str(on)


def chosen_place() -> Path | None:
    on = os.environ.get(ON_VARIABLE)
    return Path(on) if on else None


def chosen_client() -> Client:
    on = chosen_place()
    return remote_client(read_login_site(on)) if on else Client()


def remote_client(spec: "SiteSpec") -> "RemoteClient":
    # Most commands have no use for SSH.
    from towline._embedded.remote.client import RemoteClient

    return RemoteClient(spec, note)


def read_login_site(path: Path) -> "SiteSpec":
    from towline_core.site_file import read_site_file

    spec = read_site_file(path)
    if not spec.ssh:
        fix = 'For a batch system, add ssh = "me@login.example.org". On the login node itself, use --site and --detach.'
        raise InputError("--on needs a login node, and this file names none", fix=fix, place=Position(str(path)))
    return spec


def refuse_dag_elsewhere() -> None:
    if chosen_place():
        cause = "a DAG's scripts and submit files stay on this machine, so it cannot be left to a login node with --on"
        raise InputError(cause, fix="Use --site instead, or log in there and use `towline run --site auto --detach`.")
