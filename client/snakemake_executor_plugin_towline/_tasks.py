"""Towline's side: a workflow's jobs are the tasks of one bundle that grows."""

import os
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from snakemake_executor_plugin_towline._wording import Waits, failure
from towline._client import Client
from towline._feed import Ending
from towline_core.description import BundleDescription, Part
from towline_core.errors import TowlineError, UnreachableError
from towline_core.submit.environments import chosen_variables
from towline_wire.template import text_hole

_WAIT_SECONDS = 1.0  # Snakemake cannot end meanwhile
_WHY_SECONDS = 3.0
_SUBMITTING_PATIENCE_SECONDS = 600.0
_BY_A_PERSON = "held by "


class JobTasks:
    def __init__(self, secret_variables: Mapping[str, str], warn: Callable[[str], None]) -> None:
        self._folder, self._warn = Path.cwd(), warn
        self._client = Client()
        self._growing = self._client._open(f"snakemake {self._folder.name}")
        self.number = self._growing.number
        self._bundle = self._client.bundle(self.number)
        self._feed = self._growing.feed()
        self._feed.api.patience = 0.0
        self._growing.api.patience = _SUBMITTING_PATIENCE_SECONDS
        self._logs = Path(".snakemake", "towline", f"{time.strftime('%Y-%m-%dT%H%M%S')}-{self.number}")
        self._logs.mkdir(parents=True, exist_ok=True)
        self._endings: dict[int, Ending] = {}  # a task may end before Snakemake asks about it
        self._waits, self._asked_at, self._is_cut_off = Waits(self.number), time.monotonic(), False
        self._template = {
            # `module` and `conda` are functions in the environment, which sh may drop.
            "executable": "/usr/bin/env",
            "args": ["bash", "-c", text_hole([0])],
            "stdout": text_hole([1]),
            "stderr": text_hole([1]),
            "in_place": True,
            "inherited_env": chosen_variables("true", os.environ, secret_variables),
            "secrets": {name: {"value": value} for name, value in secret_variables.items()},
        }

    def log_of(self, job: Any) -> str:
        name = "group" if job.is_group() else job.name
        return str(self._logs / f"{name}.{job.jobid}.{job.attempt}.log")

    def submit(self, jobs: Sequence[tuple[Any, dict[str, Any], str]]) -> list[int | TowlineError]:
        """Takes jobs with their needs and commands. Gives each one's index, or why it was refused."""
        descriptions = [
            BundleDescription([Part(self._template | needs, 0, 1, [[command, self.log_of(job)]])], self._folder)
            for job, needs, command in jobs
        ]
        return self._append({secrets.token_hex(8): description for description in descriptions})

    def ended(self, jobs: Mapping[int, Any]) -> dict[int, str | None]:
        """Those of these tasks that have ended, each with why it failed, or None. Meanwhile it says why others wait."""
        try:
            if not self._endings.keys() & jobs.keys():
                self._read_feed()
            found = {index: self._failure(self._endings[index]) for index in self._endings.keys() & jobs.keys()}
            if not found:
                self._explain_waits(jobs)
            self._feed.acknowledge(self._endings[index] for index in found)
        except UnreachableError as error:
            if not self._is_cut_off:
                self._warn(f"Towline: {error.cause}. The jobs go on, and Snakemake waits for it.")
            self._is_cut_off = True
            time.sleep(_WAIT_SECONDS)
            return {}
        self._is_cut_off = False
        for index in found:
            del self._endings[index]
        return found

    def cancel(self) -> None:
        try:
            self._bundle.cancel()
        except TowlineError as error:
            self._warn(f"Towline: {error.cause}. Jobs may still run; stop them with `towline cancel {self.number}`.")

    def close(self) -> None:
        """What is left has nobody to wait for it, and must not write into the folder of a later run."""
        self.cancel()
        self._growing.api.patience = 0.0
        try:
            self._growing.close()
        except TowlineError as error:
            self._warn(f"Towline: bundle {self.number} stays open, since {error.cause}.")
        self._client.close()

    def _append(self, described: dict[str, BundleDescription]) -> list[int | TowlineError]:
        try:
            outcomes = self._growing.append_each([*described.values()], [*described]) if described else []
        except UnreachableError:
            raise
        except TowlineError as error:
            if len(described) == 1:
                return [error]
            # The broker refuses a whole request, and only some of its jobs may be at fault.
            return [outcome for label, each in described.items() for outcome in self._append({label: each})]
        return [outcome.start if isinstance(outcome, range) else outcome for outcome in outcomes]

    def _read_feed(self) -> None:
        for ending in self._feed.next(_WAIT_SECONDS):
            is_paused = ending.state == "held" and (ending.reason or "").startswith(_BY_A_PERSON)
            if ending.current and not is_paused:
                self._endings[ending.index] = ending

    def _failure(self, ending: Ending) -> str | None:
        if ending.state == "done":
            return None
        if ending.state == "held":
            self._bundle.cancel(ending.index)  # trying again is for Snakemake, which may ask for more
        output = self._feed.read(ending.outputs.get("stdout") or ending.outputs.get("stderr"))
        return failure(self.number, ending, output.decode(errors="replace"))

    def _explain_waits(self, jobs: Mapping[int, Any]) -> None:
        if time.monotonic() - self._asked_at >= _WHY_SECONDS:
            self._asked_at = time.monotonic()
            for news in self._waits.news(self._bundle.why(), jobs):
                self._warn(news)
