"""`run`: everything in one go."""

import contextlib
import signal
import time
from pathlib import Path
from typing import Annotated, Any, Self

import typer

from towline._bundle import Bundle
from towline._client import Client, file_describer
from towline._embedded.pilot import LocalPilot
from towline._home import locked
from towline._status import Status
from towline._submit.submission import Describe, Submission
from towline._warnings import warn
from towline.cli.admin import add_site
from towline.cli.arguments import AllowCommands, AsJson, Macros, SubmitFile, parse_pairs
from towline.cli.output import note, states_text
from towline.cli.progress import Progress
from towline.cli.reasons import conclude
from towline.cli.resuming import retire, run_key, take_up, unfinished_run
from towline_core.errors import InputError, TowlineError
from towline_core.site import SiteSpec
from towline_core.site_file import read_site_file
from towline_core.wording import counted

_STUCK_SECONDS = 4.0
_CANCEL_SECONDS = 40.0
_INTERRUPTED = 130


def run(
    file: SubmitFile,
    macros: Macros = None,
    cpus: Annotated[
        int | None, typer.Option(min=1, help="Cores to use here. Default: all, or none with --site.")
    ] = None,
    site: Annotated[
        list[Path] | None, typer.Option(metavar="SITE.toml", help="A cluster to use. May be repeated.")
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start anew, whatever an earlier run left.")] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with an earlier run although the file changed.")
    ] = False,
    allow_commands: AllowCommands = False,
    as_json: AsJson = False,
) -> None:
    """Run a submit file to its end, here or on clusters. The same command resumes an unfinished run."""
    if fresh and resume:
        raise InputError("--fresh and --resume contradict each other", fix="Give one of them.")
    sites = {path: read_site_file(path) for path in site or ()}
    if len({spec.name for spec in sites.values()}) < len(sites):
        raise InputError("two of the site files give the same name", fix="Give each site a name of its own.")
    pairs = parse_pairs(macros)
    describe, key, client = file_describer(file, pairs, allow_commands), run_key(file, pairs), Client()
    describe(1)  # a wrong file is reported before any broker is started
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with locked(client._home / "runs" / key) as is_only_one:
        if not is_only_one:
            raise TowlineError(
                f"another `towline run` is running {file} now", fix="`towline status` shows how it goes."
            )
        crew = _Crew(client, sites, cpus)
        try:
            with crew:
                bundle = _prepare(client, crew, describe, key, file, fresh=fresh, resume=resume)
                status, reasons = _watch(bundle, crew)
        except KeyboardInterrupt:
            _report_interruption(client, crew)
            raise typer.Exit(_INTERRUPTED) from None
        client._api.call("POST", f"runs/{bundle.number}/conclusion")
    again = {"fix": "The same command runs only the failed tasks again."}
    conclude(bundle, status, [reason | again if reason["kind"] == "failed" else reason for reason in reasons], as_json)


class _Crew:
    """The sites and the local pilot that work for one run, and leave with it."""

    def __init__(self, client: Client, sites: dict[Path, SiteSpec], cpus: int | None) -> None:
        self.bundle: int | None = None  # once it is published
        self._client = client
        self._sites = sites
        self._site_ids: list[int] = []
        self._pilot_args = [f"--cpus={cpus}"] if cpus else None if sites else []
        self._pilot: LocalPilot | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        if self._pilot:
            self._pilot.stop()
        if self.bundle is not None:
            try:
                self._dismiss_sites()
            except TowlineError:
                if kind is None:
                    raise

    def add_sites(self) -> None:
        self._site_ids = [add_site(self._client, path, spec, standing=False) for path, spec in self._sites.items()]

    def start(self, number: int) -> None:
        api = self._client._api

        def begin() -> str:
            return str(api.call("PUT", f"runs/{number}", self._site_ids))

        if self._pilot_args is None:
            begin()
        else:
            self._pilot = LocalPilot(api, self._client._home, begin, self._pilot_args)
            self._pilot.await_joining(lambda pilot: pilot["site"] == "local" and pilot["bundles"] == [number])

    def tend(self) -> None:
        if self._pilot:
            self._pilot.tend()

    def _dismiss_sites(self) -> None:
        api = self._client._api
        api.patience = 10.0
        api.call("DELETE", f"runs/{self.bundle}")
        deadline = time.monotonic() + _CANCEL_SECONDS
        while ending := [site for site in api.get("sites") if "ending" in site["allocations"]]:
            if time.monotonic() > deadline:
                warn(f"site {ending[0]['name']} has not ended our allocations yet; the broker goes on cancelling them")
                return
            time.sleep(0.1)


def _prepare(
    client: Client, crew: _Crew, describe: Describe, key: str, file: str, *, fresh: bool, resume: bool
) -> Bundle:
    earlier = unfinished_run(client, key)
    crew.add_sites()
    if earlier and not fresh and take_up(client, earlier, describe, file, resume=resume):
        crew.bundle = earlier.status.bundle
        crew.start(crew.bundle)
        return client.bundle(crew.bundle)
    with Submission(describe, late_values=True) as submission:
        submission.open(client._api, run_key=key)
        submission.send_tasks()
        crew.start(submission.number)
        if misfit := submission.misfit():
            raise misfit
        if earlier:
            retire(client, earlier)
        bundle = client._publish(submission, {"fingerprints": submission.fingerprints()})
        crew.bundle = bundle.number
    note(f"Running bundle {bundle.number}: {counted(bundle.count, 'task')}.")
    return bundle


class _StuckError(Exception):
    """Nothing that the run has could take the remaining tasks."""


def _watch(bundle: Bundle, crew: _Crew) -> tuple[Status, list[dict[str, Any]]]:
    """Gives the last status with its reasons, which must be asked for while the crew is still there."""

    def on_progress(status: Status) -> None:
        crew.tend()
        progress(status)
        if progress.stuck_for >= _STUCK_SECONDS:
            raise _StuckError

    try:
        with Progress(bundle) as progress:
            status = bundle.wait(on_progress=on_progress)
    except _StuckError:
        status = bundle.fetch()
    return status, [] if status.ok else bundle.why()


def _report_interruption(client: Client, crew: _Crew) -> None:
    if crew.bundle is None:
        note("Interrupted before anything was submitted.")
        return
    with contextlib.suppress(TowlineError):
        status = client.bundle(crew.bundle).status()
        note(f"Interrupted. Bundle {status.bundle} is kept: {states_text(status.states)}. The same command resumes it.")
