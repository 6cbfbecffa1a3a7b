"""`site test`."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

import typer

from towline._api import Api
from towline.cli.arguments import AsJson, connect
from towline.cli.output import INTERRUPTED, note, print_json, say
from towline.cli.site_files import log_in, read_site, shares_our_logins
from towline_core.errors import TowlineError

_LABELS = {"python": "Python", "mpi": "MPI"}
_QUIET_SECONDS = 5.0
_ENDING_SECONDS = 40.0


def site_test(
    site: Annotated[str, typer.Argument(metavar="NAME|SITE.toml", help="A site that was added, or a site file.")],
    as_json: AsJson = False,
) -> None:
    """Send one pilot, and report each step that it takes, with the fix for the first that fails."""
    is_file = site.endswith(".toml") or site == "auto" or os.path.isfile(site)
    spec, api = read_site(Path(site)) if is_file else None, connect()._api
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if spec and shares_our_logins(api):
        with suppress(TowlineError):  # the test's first step says what is wrong
            log_in(spec)
    route = "site-tests/" + api.call_once("POST", "site-tests", {"site": spec.to_dict() if spec else site})
    try:
        steps = _follow(api, route, quietly=as_json)
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None
    finally:
        _end(api, route)
    failed = next((step for step in steps if step["verdict"] == "failed"), None)
    if as_json:
        print_json({"site": spec.name if spec else site, "ok": failed is None, "steps": steps})
    if failed:
        raise TowlineError(f"the test failed at the step {failed['step']}", fix=failed["fix"])


def _follow(api: Api, route: str, *, quietly: bool) -> list[dict[str, Any]]:
    shown: list[str] = []
    waiting, said_at = None, time.monotonic()
    while True:
        trial = api.get(route)
        for step in (step for step in trial["steps"] if step["step"] not in shown and not quietly):
            shown.append(step["step"])
            _show(step)
        if trial["waiting"] is None:
            return list(trial["steps"])
        if trial["waiting"] != waiting and time.monotonic() - said_at > _QUIET_SECONDS:
            waiting, said_at = trial["waiting"], time.monotonic()
            note(f"Waiting: {waiting}")
        time.sleep(0.2)


def _show(step: dict[str, Any]) -> None:
    detail = step["detail"] + (f". {step['fix']}" if step["verdict"] == "absent" and step["fix"] else "")
    say(f"{_LABELS.get(step['step'], step['step']):11}{step['verdict']:8}{indent(detail, ' ' * 19).strip()}".rstrip())


def _end(api: Api, route: str) -> None:
    api.call("DELETE", route)
    deadline = time.monotonic() + _ENDING_SECONDS
    while not api.get(route)["ended"] and time.monotonic() < deadline:
        time.sleep(0.2)
