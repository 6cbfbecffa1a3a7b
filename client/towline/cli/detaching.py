"""Hand a run to its keeper, watch the keeper work, and learn how a run ended while its user was away."""

import json
import time
from dataclasses import asdict

from towline._bundle import Bundle
from towline._embedded.background import start_module
from towline._warnings import warn
from towline.cli.crew import Crew, Outcome
from towline.cli.progress import OnLook, Progress
from towline.cli.run_files import RunFiles
from towline_core.errors import TowlineError

_POLL_SECONDS = 0.25
_LOG = "detached.log"
_RESUME = "The same command resumes it."


def start_keeper(bundle: Bundle, crew: Crew, crew_digest: str, files: RunFiles) -> None:
    """Returns once the keeper has its crew at work."""
    orders = {"login": asdict(bundle._api.login), "bundle": bundle.number, "count": bundle.count, "crew": crew_digest}
    orders["forecast_files"] = crew.forecast_files
    given = json.dumps({**orders, "site_ids": crew.site_ids, "pilot_args": crew.pilot_args}).encode()
    files.forget()
    keeper = start_module("towline.cli.keeper", bundle._home, bundle._home / _LOG, str(files.path), given=given)
    try:
        while keeper.returncode is None and not files.detachment(bundle.number):
            time.sleep(0.02)
    except KeyboardInterrupt:
        keeper.terminate()
        keeper.wait()
        raise
    if not files.detachment(bundle.number):
        raise _ended_early(bundle)
    _raise_recorded_error(bundle, files)


def await_keeper(bundle: Bundle, files: RunFiles, on_look: OnLook) -> None:
    with Progress(bundle) as progress:
        while files.has_keeper(_POLL_SECONDS):
            progress(bundle.status())
            on_look(bundle, progress)
    if not has_ending(files, bundle.number):
        raise _ended_early(bundle)


def has_ending(files: RunFiles, number: int) -> bool:
    """Whether a keeper saw the run to an end, of whatever kind."""
    return "warnings" in (files.detachment(number) or ())


def collect_outcome(bundle: Bundle, crew: Crew, files: RunFiles) -> Outcome:
    """Also does whatever no keeper has done."""
    record = files.detachment(bundle.number) or {}
    for warning in record.get("warnings", ()):
        warn(warning)
    _raise_recorded_error(bundle, files)
    outcome = crew.watch(bundle)
    crew.dismiss(bundle.number)
    # Why tasks were stuck could be told only while the crew was there.
    is_as_recorded = record.get("states") == outcome.status.states
    return Outcome(bundle, outcome.status, record["reasons"]) if is_as_recorded else outcome


def _raise_recorded_error(bundle: Bundle, files: RunFiles) -> None:
    """Once, so that the next command goes on as it would after an error in the foreground."""
    if error := (files.detachment(bundle.number) or {}).get("error"):
        files.forget()
        fix = f"{error['fix']} {_RESUME}" if error["fix"] else _RESUME
        raise TowlineError(f"the detached run of bundle {bundle.number} stopped: {error['cause']}", fix=fix)


def _ended_early(bundle: Bundle) -> TowlineError:
    cause = f"the background process of bundle {bundle.number} has ended early"
    return TowlineError(cause, fix=f"{_RESUME} Its log is {bundle._home / _LOG}.")
