"""The oracle's own account of each task, and the rules that its changes must keep."""

import base64
import json
from dataclasses import dataclass, field

from towline_core.lifecycle import Cause, State

# Written out again on purpose: a slip in the broker's table must not excuse itself.
MOVES = {
    Cause.STARTED: ({State.QUEUED}, State.RUNNING),
    Cause.SUCCEEDED: ({State.RUNNING}, State.DONE),
    Cause.FAILED: ({State.RUNNING}, State.FAILED),
    Cause.REPEATED: ({State.RUNNING}, State.QUEUED),
    Cause.INTERRUPTED: ({State.RUNNING}, State.QUEUED),
    Cause.HELD: ({State.QUEUED, State.RUNNING}, State.HELD),
    Cause.RELEASED: ({State.HELD}, State.QUEUED),
    Cause.CANCELLED: ({State.QUEUED, State.RUNNING, State.HELD}, State.CANCELLED),
    Cause.RETRIED: ({State.FAILED, State.CANCELLED}, State.QUEUED),
}


@dataclass
class Life:
    key: tuple[int, int]
    state: State = State.QUEUED
    grant: int = 0
    granted_at: dict[int, float] = field(default_factory=dict)
    voided: set[int] = field(default_factory=set)  # the grants under which it was held or cancelled
    edited: set[int] = field(default_factory=set)  # an edit recalls a task unless it is known to be running
    duplicated: dict[int, str] = field(default_factory=dict)  # by grant, the second pilot
    taken_over: set[int] = field(default_factory=set)  # the grants that have passed to that pilot
    judged: int = 0  # the last grant whose result counted
    spent: int = 0  # how many results have counted since it was submitted or retried
    runs: list = field(default_factory=list)
    accepted: int | None = None  # the number of the run that made it done
    delivered: int | None = None

    def __str__(self):
        return "{}.{}".format(*self.key)

    @property
    def is_void(self):
        return self.grant in self.voided

    @property
    def may_be_void(self):
        return self.grant in self.edited

    @property
    def is_poison(self):
        return any(run.task.command["plan"]["kills"] for run in self.runs)

    def runs_of(self, grant):
        """Of a duplicated grant, only the copy that may finish it."""
        runs = [run for run in self.runs if run.task.grant[2] == grant]
        return [run for run in runs if self.is_duplicate(run) == (grant in self.taken_over)]

    def is_duplicate(self, run):
        return self.duplicated.get(run.task.grant[2]) == run.pilot.name

    def why_not(self, cause, outputs, read_blob):
        """What is wrong with counting the attempt that has these outputs, if anything."""
        runs = sorted(self.runs_of(self.grant), key=lambda run: run.place)
        if self.is_void or self.judged == self.grant:
            return f"grant {self.grant} was void, or had had its result"
        if cause != Cause.SUCCEEDED:
            if not any(run.exit_code or run.lost_its_slot for run in runs):
                return f"a retry was spent, but no run of grant {self.grant} had failed"
            max_retries = runs[0].task.command["plan"]["max_retries"]
            if (cause == Cause.FAILED) != (self.spent == max_retries):
                return f"it had failed {self.spent + 1} times, with max_retries = {max_retries}"
            return None
        members = len(runs[0].task.command.get("gang", {"hosts": [0]})["hosts"]) if runs else 1
        if len(runs) != members or any(run.exit_code != 0 or run.is_spoiled for run in runs):
            return f"grant {self.grant} did not run to a good end on each of its nodes"
        if writer_of(outputs) != runs[0].number:
            return f"its output is run {writer_of(outputs)}'s, and not that of {runs[0]}"
        archives = [outputs["files"], *outputs.get("more_files", ())] if "files" in outputs else []
        if [read_blob(each["digest"]) for each in archives] != [run.files for run in runs if run.files]:
            return "its files are missing, or are not those that it made"
        return None


def writer_of(outputs):
    """The number of the run that made them."""
    outputs = json.loads(outputs) if isinstance(outputs, str) else outputs or {}
    return int(base64.b64decode(outputs["stdout"]["data"])) if "stdout" in outputs else None
