"""The sites and the local pilot that work for one run, and leave with it."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from towline._api import Api
from towline._bundle import Bundle
from towline._embedded.pilot import LocalPilot
from towline._forecasts import ForecastSender
from towline._status import Status
from towline._warnings import warn
from towline.cli.progress import OnLook, Progress

_STUCK_SECONDS = 4.0
_CANCEL_SECONDS = 40.0


@dataclass(frozen=True)
class Outcome:
    bundle: Bundle
    status: Status
    reasons: list[dict[str, Any]]


def _for_a_run(reason: dict[str, Any]) -> dict[str, Any]:
    """Tasks that are released after a run have no crew."""
    if reason["kind"] != "held" or not reason["key"]:
        return reason
    again = "The same `run` command then goes on with them. Or change the file, and run it with --resume."
    return reason | {"fix": f"{reason['fix']}\n{again}"}


class _StuckError(Exception):
    """Nothing that the run has could take the remaining tasks."""


class Crew:
    def __init__(self, api: Api, home: Path, site_ids: list[int], pilot_args: list[str] | None) -> None:
        """Without `pilot_args` there is no local pilot."""
        self.site_ids = site_ids
        self.forecast_files: list[str | None] = []  # for each site
        self.pilot_args = pilot_args
        self._api = api
        self._home = home
        self._pilot: LocalPilot | None = None

    def start(self, number: int) -> None:
        def begin() -> str:
            return str(self._api.call("PUT", f"runs/{number}", self.site_ids))

        if self.pilot_args is None:
            begin()
        else:
            self._pilot = LocalPilot(self._api, self._home, begin, self.pilot_args)
            self._pilot.await_joining(lambda pilot: pilot["site"] == "local" and pilot["bundles"] == [number])

    def remarks(self) -> list[str]:
        return self._pilot.remarks() if self._pilot else []

    def watch(self, bundle: Bundle, on_look: OnLook = lambda *_: None) -> Outcome:
        """Bring outputs home until the end. The reasons must be asked for while the crew is still there."""
        files = zip(self.site_ids, self.forecast_files, strict=False)
        senders = [ForecastSender(file, f"forecasts/{site_id}") for site_id, file in files if file]

        def on_progress(status: Status) -> None:
            if self._pilot:
                self._pilot.tend()
            for sender in senders:
                sender.tend(self._api)
            progress(status)
            on_look(bundle, progress)
            if progress.stuck_for >= _STUCK_SECONDS:
                raise _StuckError

        try:
            with Progress(bundle) as progress:
                status = bundle.wait(on_progress=on_progress)
        except _StuckError:
            status = bundle.fetch()
        return Outcome(bundle, status, [] if status.ok else list(map(_for_a_run, bundle.why())))

    def stop_pilot(self) -> None:
        if self._pilot:
            self._pilot.stop()
            self._pilot = None

    def dismiss(self, number: int) -> None:
        """A bundle that still has tasks to run is paused."""
        self.stop_pilot()
        self._api.call("DELETE", f"runs/{number}")
        deadline = time.monotonic() + _CANCEL_SECONDS
        while ending := [site for site in self._api.get("sites") if "ending" in site["allocations"]]:
            if time.monotonic() > deadline:
                warn(f"site {ending[0]['name']} has not ended our allocations yet; the broker goes on cancelling them")
                return
            time.sleep(0.1)
