"""The steps of one `run` command: collect, rejoin, resume or submit, and then watch or detach."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from towline._bundle import Bundle
from towline._client import Client
from towline._forecasts import forecast_file
from towline._submit.submission import Describe, Submission, json_digest
from towline._warnings import warn
from towline.cli.crew import Crew, Outcome
from towline.cli.detaching import await_keeper, collect_outcome, has_ending, start_keeper
from towline.cli.output import note, summary, tally
from towline.cli.progress import Progress
from towline.cli.reasons import conclude
from towline.cli.resuming import EarlierRun, is_edited, reopen, retire, revise, unfinished_run
from towline.cli.run_files import RunFiles
from towline.cli.site_files import add_site
from towline_core.errors import TowlineError
from towline_core.site import SiteSpec
from towline_core.wording import counted

LEAVING_PATIENCE = 10.0


@dataclass(frozen=True, kw_only=True)
class Request:
    command: str = "run"
    file: str
    key: str
    describe: Describe
    sites: dict[Path, SiteSpec]
    pilot_args: list[str] | None
    fresh: bool
    resume: bool
    detach: bool

    @property
    def crew_digest(self) -> str:
        return json_digest([self.pilot_args, sorted(repr(spec) for spec in self.sites.values())])


class Run:
    _submission = Submission

    def __init__(self, client: Client, request: Request) -> None:
        self.had_ended = False  # the command found it ended, and only collected its outcome
        self.standing: Outcome | None = None  # how the command found it, if it was running
        self._client = client
        self._request = request
        self._bundle: Bundle | None = None  # once it is published
        self._is_detached = False  # so it goes on whatever happens to this command

    def carry_out(self) -> Outcome | Bundle:
        """Gives the bundle alone if it was left to go on in the background."""
        with self._files.claimed(self._request.command, self._request.file):
            earlier = self._unfinished()
            if earlier and not self._request.fresh and self._has_ended_unseen(earlier):
                outcome = self._concluded(self._collect(self._found(earlier.status.bundle)))
                if not self._is_edited(earlier):
                    self.had_ended = True
                    return outcome
                note(f"The last run ended while you were away. {summary(outcome.status)}.")
                earlier = self._unfinished()
            try:
                bundle = self._go_on(earlier) or self._submit(earlier)
                if not self._is_detached:
                    return self._concluded(self._see_through(bundle))
            except BaseException as error:
                self._abandon(error)
                raise
        if self._request.detach:
            return bundle
        note(f"Ctrl-C stops watching, and leaves it running. `towline cancel {bundle.number}` ends it.")
        return self._concluded(self._attend(bundle))

    def report_outcome(self, outcome: Outcome, as_json: bool) -> None:
        again = {"fix": "The same command runs only the tasks that are not done."}
        reasons = [reason | again if reason["kind"] == "failed" else reason for reason in outcome.reasons]
        conclude(outcome.bundle, outcome.status, reasons, as_json)

    def report_interruption(self) -> None:
        if self._bundle is None:
            note("Interrupted before anything was submitted.")
            return
        number = self._bundle.number
        if self._is_detached:
            note(f"Bundle {number} goes on. The same command attaches again, and `towline cancel {number}` ends it.")
            return
        with contextlib.suppress(TowlineError):
            status = self._bundle.status()
            note(f"Interrupted. Bundle {number} is kept: {tally(status)}. The same command resumes it.")
            if "running" in status.states:
                note(f"Tasks on the pool's own pilots go on, and `towline hold {number}` stops them.")

    @cached_property
    def _files(self) -> RunFiles:
        broker = self._client._api.get("me")
        return RunFiles(
            self._client._home / "runs" / json_digest([broker["broker"], broker["user"], self._request.key])
        )

    @cached_property
    def _crew(self) -> Crew:
        return Crew(self._client._api, self._client._home, [], self._request.pilot_args)

    def _site_paths(self) -> dict[str, Sequence[str]]:
        return self._client._site_paths(self._request.sites.values())

    def _unfinished(self) -> EarlierRun | None:
        return unfinished_run(self._client, self._request.key)

    def _found(self, number: int) -> Bundle:
        return self._client.bundle(number)

    def _is_edited(self, earlier: EarlierRun) -> bool:
        return is_edited(earlier, self._request.describe)

    def _revise(self, earlier: EarlierRun) -> bool:
        request = self._request
        return revise(self._client, earlier, request.describe, self._site_paths, request.file, resume=request.resume)

    def _reopen(self, bundle: Bundle, earlier: EarlierRun) -> None:
        reopen(bundle, earlier)

    def _on_look(self, bundle: Bundle, progress: Progress) -> None:
        """For a subclass that shows more than progress."""

    def _go_on(self, earlier: EarlierRun | None) -> Bundle | None:
        """None if the run starts anew."""
        request = self._request
        if earlier is None or request.fresh:
            return None
        is_under_way = self._is_under_way(earlier)
        # A look at a run's progress must not hand it the inputs that its user has changed since.
        may_change = not is_under_way or request.resume or self._is_edited(earlier)
        if may_change and not self._revise(earlier):
            return None
        bundle = self._found(earlier.status.bundle)
        (self._attach if is_under_way else self._resume)(bundle, earlier)
        return bundle

    def _attach(self, bundle: Bundle, earlier: EarlierRun) -> None:
        self._bundle, self._is_detached = bundle, self._files.detachment(bundle.number) is not None
        if self._request.detach:
            self.standing = Outcome(bundle, earlier.status, bundle.why())
        self._rejoin(bundle)
        if not self._request.detach:
            note(f"Attached to bundle {bundle.number}: {tally(earlier.status)}.")

    def _resume(self, bundle: Bundle, earlier: EarlierRun) -> None:
        self._add_sites()
        self._reopen(bundle, earlier)
        self._bundle = bundle
        if not self._request.detach:
            self._crew.start(bundle.number)
        self._set_going(bundle)

    def _submit(self, earlier: EarlierRun | None) -> Bundle:
        self._add_sites()
        late_values = self._request.command == "run"  # only a submit file gives `$$()` a meaning
        with self._submission(self._request.describe, late_values=late_values, sites=self._site_paths) as submission:
            submission.open(self._client._api, run_key=self._request.key)
            submission.send_tasks()
            self._crew.start(submission.number)
            if misfit := submission.misfit(self._crew.remarks()):
                raise misfit
            if self._request.detach:
                self._crew.stop_pilot()  # it has shown what fits, and would end with us
            if earlier:
                retire(self._client, earlier)
                self._files.has_keeper(math.inf)  # it leaves now that its bundle has ended
            bundle = self._bundle = self._client._publish(submission, {"fingerprints": submission.fingerprints()})
        self._set_going(bundle)
        if not self._request.detach:
            note(f"Running bundle {bundle.number}: {counted(bundle.count, 'task')}.")
        return bundle

    def _add_sites(self) -> None:
        sites = self._request.sites.items()
        self._crew.site_ids = [add_site(self._client, path, spec, standing=False) for path, spec in sites]
        self._crew.forecast_files = [forecast_file(spec) for _, spec in sites]

    def _see_through(self, bundle: Bundle) -> Outcome:
        outcome = self._crew.watch(bundle, self._on_look)
        self._crew.dismiss(bundle.number)
        return outcome

    def _collect(self, bundle: Bundle) -> Outcome:
        self._bundle, self._is_detached = bundle, True
        outcome = collect_outcome(bundle, self._crew, self._files)
        self._bundle, self._is_detached = None, False
        return outcome

    def _concluded(self, outcome: Outcome) -> Outcome:
        self._client._api.call("POST", f"runs/{outcome.bundle.number}/conclusion")
        return outcome

    def _abandon(self, error: BaseException) -> None:
        self._crew.stop_pilot()
        if self._bundle and not self._is_detached:
            self._client._api.patience = LEAVING_PATIENCE
            with contextlib.suppress(TowlineError):
                self._crew.dismiss(self._bundle.number)

    def _has_ended_unseen(self, earlier: EarlierRun) -> bool:
        number = earlier.status.bundle
        if earlier.notes["concluded"] or not self._files.detachment(number) or self._files.has_keeper():
            return False
        return not earlier.status.active and (has_ending(self._files, number) or not earlier.status.paused)

    def _is_under_way(self, earlier: EarlierRun) -> bool:
        return self._files.has_keeper()

    def _rejoin(self, bundle: Bundle) -> None:
        if (self._files.detachment(bundle.number) or {}).get("crew") != self._request.crew_digest:
            warn("a detached run keeps the cores and the sites that it was started with")

    def _set_going(self, bundle: Bundle) -> None:
        if self._request.detach:
            start_keeper(bundle, self._crew, self._request.crew_digest, self._files)
            self._is_detached = True
        else:
            self._files.forget()

    def _attend(self, bundle: Bundle) -> Outcome:
        self._client._api.patience = math.inf
        await_keeper(bundle, self._files, self._on_look)
        return self._collect(bundle)
