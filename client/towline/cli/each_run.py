"""How the steps of `run` differ for `each`."""

from collections.abc import Iterable
from dataclasses import asdict
from textwrap import indent
from typing import Any

import typer

from towline._bundle import Bundle
from towline._client import Client
from towline._each.wording import reworded, reworded_reason
from towline._each.work import Work
from towline._submit.submission import Submission, json_digest, sources_fingerprint
from towline.cli.crew import Outcome
from towline.cli.each_output import Echo
from towline.cli.output import note, print_json, tally
from towline.cli.progress import Progress
from towline.cli.reasons import TROUBLES, last_words
from towline.cli.resuming import EarlierRun, chooses_to_resume
from towline.cli.run_steps import Request, Run
from towline_core.errors import InputError
from towline_core.wording import counted
from towline_wire.text import one_entry, one_line

_LONGEST_LINE = 300
_AGAIN = "The same command runs only those again; with --fresh it runs all."


class _EachBundle(Bundle):
    def why(self, task: int | None = None) -> list[dict[str, Any]]:
        return list(map(reworded_reason, super().why(task)))


class EachClient(Client):
    def _bundle(self, number: int, count: int) -> Bundle:
        return _EachBundle(self._api, self._home, number, count)


class _EachSubmission(Submission):
    def fingerprints(self) -> dict[str, str]:
        """The items are in the run's key. The environment counts, since a failure is often mended there."""
        templates = [part.template for part in self.description.parts]
        return {"sources": sources_fingerprint(self.description), "tasks": json_digest(templates)}

    def misfit(self, remarks: Iterable[str] = ()) -> InputError | None:
        error = super().misfit(remarks)
        return error and InputError(reworded(error.cause), fix=error.fix and reworded(error.fix), place=error.place)


class EachRun(Run):
    _submission = _EachSubmission

    def __init__(self, client: Client, request: Request, work: Work, *, in_order: bool, as_json: bool) -> None:
        super().__init__(client, request)
        self._work = work
        self._in_order = in_order
        self._as_json = as_json
        self._echoes: dict[int, Echo] = {}

    def report_outcome(self, outcome: Outcome, as_json: bool) -> None:
        """Standard output is the commands' own, so all but JSON goes to standard error."""
        bundle, status = outcome.bundle, outcome.status
        if as_json:
            print_json(asdict(status))
        note(f"Bundle {bundle.number}, {counted(status.count, self._work.noun)}: {tally(status)}")
        if status.ok:
            for advice in bundle._api.get(f"bundles/{bundle.number}/advice"):
                note(f"They {advice['message']}. With {reworded(advice['line'])}, more would run at once.")
            return
        for reason in outcome.reasons:
            self._show_reason(bundle, reason)
        if any(reason["kind"] in ("failed", "cancelled") for reason in outcome.reasons):
            note(_AGAIN)
        raise typer.Exit(1)

    def _show_reason(self, bundle: Bundle, reason: dict[str, Any]) -> None:
        kind, task = reason["kind"], reason["task"]
        state = kind if kind in TROUBLES else "not run"
        note(f"{counted(reason['count'], self._work.noun)} {state}: {one_entry(reason['message'])}")
        lines = list(reason["details"])
        if kind in TROUBLES and task is not None:
            line = one_line(self._work.command_line(task, bundle.number))
            cut = line[:_LONGEST_LINE] + "..." * (len(line) > _LONGEST_LINE)
            lines.insert(0, f"{'Such as task' if reason['count'] > 1 else 'Task'} {bundle.number}.{task}: {cut}")
            if kind == "failed" and not self._work.prints:
                lines.append(indent(last_words(bundle, task, "stderr") or last_words(bundle, task, "stdout"), "  "))
        if kind not in ("failed", "cancelled") and reason["fix"]:
            lines.append(reason["fix"].partition("\n")[0])
        for line in filter(None, lines):
            note(indent(line, "  "))

    def _revise(self, earlier: EarlierRun) -> bool:
        """What is not done gets the needs, the environment and the script of the latest command."""
        request, status = self._request, earlier.status
        if self._is_edited(earlier) and not request.resume and not chooses_to_resume(request.file, status):
            return False
        with self._submission(request.describe, late_values=False, number=status.bundle, sites=self._site_paths) as new:
            if earlier.notes["fingerprints"] != new.fingerprints() or earlier.notes["purged"]:
                if status.unfetched:
                    self._found(status.bundle).fetch()  # to where the earlier description said
                new.open(self._client._api, revises=True)
                new.send_tasks()
                new.publish({"fingerprints": new.fingerprints()})
        return True

    def _on_look(self, bundle: Bundle, progress: Progress) -> None:
        if self._work.prints:
            self._echo(bundle).show_new(progress.aside)

    def _concluded(self, outcome: Outcome) -> Outcome:
        if self._work.prints:
            self._echo(outcome.bundle).show_rest()
        return super()._concluded(outcome)

    def _echo(self, bundle: Bundle) -> Echo:
        if bundle.number not in self._echoes:
            record = self._files.path.with_suffix(".shown")
            self._echoes[bundle.number] = Echo(bundle, record, in_order=self._in_order, as_json=self._as_json)
        return self._echoes[bundle.number]
