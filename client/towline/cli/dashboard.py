"""`dashboard`."""

import contextlib
import getpass
import os
import re
import socket
import sys
import threading
from typing import Annotated
from urllib.parse import urlsplit

import typer

from towline._api import Api
from towline.cli.arguments import AsJson, connect
from towline.cli.output import note, report
from towline.cli.placing import chosen_place
from towline_core.errors import InputError
from towline_wire.brokers import is_loopback
from towline_wire.units import format_duration


def dashboard(
    target: Annotated[
        str | None, typer.Argument(metavar="[BUNDLE[.TASK]]", help="Where to start. Default: the pool.")
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the link.")] = False,
    as_json: AsJson = False,
) -> None:
    """Open the dashboard in a browser, signed in as you."""
    if target is not None and not re.fullmatch(r"[0-9]{1,15}(\.[0-9]{1,15})?", target):
        raise InputError(f"{target!r} names no bundle or task", fix="Write 7 for a bundle, or 7.3 for its task 3.")
    api = connect()._api
    issued = api.call("POST", "dashboard/codes")
    url = api._brokers.in_turn(api.login.urls)[0]
    page = f"bundles/{target.replace('.', '/')}" if target else ""
    # A browser sends a fragment to no server, so no log has the code.
    link = f"{url}/#/{page}?code={issued['code']}"
    note(f"This link signs in one browser, within {format_duration(issued['expires_in'])}:")
    report(as_json, {"url": link, "expires_in": issued["expires_in"]}, link)
    is_opened = not (no_browser or as_json) and _open(link)
    _advise(api, url, is_opened=is_opened)
    if chosen_place():
        api.close()  # which leaves its connection to the browser
        note("The link leads through this command. End it with Ctrl-C.")
        with contextlib.suppress(KeyboardInterrupt):
            threading.Event().wait()


def _open(link: str) -> bool:
    """Not where it would start a text browser, or draw on a far screen."""
    has_screen = sys.platform in ("darwin", "win32") or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if not (os.environ.get("BROWSER") or (has_screen and not _is_over_ssh())):
        return False
    import webbrowser  # no other command has a use for it

    return webbrowser.open(link)


def _advise(api: Api, url: str, *, is_opened: bool) -> None:
    if is_opened:
        note("It is opening in your browser.")
    elif _is_over_ssh() and is_loopback(url):
        port = urlsplit(url).port
        note("To open it on your own computer, first forward the port from there, to this very machine:")
        note(f"  ssh -N -L {port}:127.0.0.1:{port} {getpass.getuser()}@{socket.gethostname()}")
    if api.login.pin and url.startswith("https:"):
        note("If the browser warns of the broker's certificate, go on only if it shows this SHA-256 fingerprint:")
        note(f"  {api.login.pin}")


def _is_over_ssh() -> bool:
    return "SSH_CONNECTION" in os.environ
