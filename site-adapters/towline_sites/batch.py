"""What the adapters of batch systems share: one script, one way to run commands and to judge their failures."""

import os
import pwd
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from towline_core.errors import InputError
from towline_core.site import Shape, SiteSpec
from towline_sites.adapter import Job, Launch, SiteError
from towline_sites.commands import Result, run_command
from towline_sites.logs import Logs
from towline_sites.route import address_seen_by
from towline_sites.script import Dialect, batch_script


@dataclass(frozen=True)
class System:
    """A batch system's commands, and its words."""

    name: str
    probe: str  # a command with which a person can see whether it is up
    cancel: tuple[str, ...]  # job ids follow
    job_id: re.Pattern[str]  # finds the id in what a submission prints
    lost_contact: re.Pattern[str]  # a request got no proper reply, and may have been acted on
    cancelled: re.Pattern[str]  # a job has ended, or is about to


class BatchAdapter(ABC):
    _SYSTEM: ClassVar[System]

    def __init__(self, spec: SiteSpec, folder: Path, *, timeout: float = 60.0) -> None:
        self._spec = spec
        self._logs = Logs(folder)
        self._timeout = timeout

    def check(self) -> None:
        self.poll()
        check_shape = self._shape_checker()
        for number, shape in enumerate(self._spec.shapes, 1):
            try:
                check_shape(shape)
            except InputError as error:
                cause = f"shape {number} of site {self._spec.name} ({shape.describe()}) cannot run: {error.cause}"
                raise InputError(cause, fix=error.fix) from None

    def submit(self, launch: Launch) -> str:
        argv = self._submit_command(launch.shape, launch.tag)
        script = batch_script(self._spec, launch, self._dialect(launch.shape), self._logs.prepare(launch.tag))
        printed = self._answer(*argv, stdin=script)
        job_ids: list[str] = self._SYSTEM.job_id.findall(printed)
        if not job_ids:
            raise SiteError(f"{argv[0]} printed no job id: {printed[-300:]!r}", uncertain=True)
        return job_ids[-1]

    @abstractmethod
    def poll(self) -> dict[str, Job]: ...

    def cancel(self, job_ids: Iterable[str]) -> None:
        ids = list(job_ids)
        if not ids:
            return
        result = self._run(*self._SYSTEM.cancel, *ids)
        if result.status and (self._got_no_reply(result) or not self._all_cancelled(result, ids)):
            raise self._failure(result)

    def output(self, tag: str) -> str:
        return self._logs.tail(tag)

    def forget(self, tag: str) -> None:
        self._logs.delete(tag)

    def route(self) -> str | None:
        try:
            return address_seen_by(self._hosts())
        except SiteError:
            return None

    @abstractmethod
    def _shape_checker(self) -> Callable[[Shape], object]:
        """Learn the cluster's limits. Gives a function that raises `InputError` for a shape beyond them."""

    @abstractmethod
    def _submit_command(self, shape: Shape, tag: str) -> list[str]:
        """A command that reads the script from its input. No shell sees its values."""

    @abstractmethod
    def _dialect(self, shape: Shape) -> Dialect: ...

    @abstractmethod
    def _hosts(self) -> Iterable[str]:
        """The names or addresses of nodes that allocations may get."""

    def _all_cancelled(self, result: Result, ids: list[str]) -> bool:
        """Lines that name none of the jobs may be a banner, so they count for nothing."""
        named = {job_number(job_id) for job_id in ids}
        lines = re.findall(r"(?im)^.*(?:job|qdel).*$", f"{result.stdout}\n{result.stderr}")
        verdicts = [line for line in lines if named.intersection(re.findall(r"\d+", line))]
        return bool(verdicts) and all(map(self._SYSTEM.cancelled.search, verdicts))

    def _answer(self, *argv: str, stdin: str = "") -> str:
        result = self._run(*argv, stdin=stdin)
        if result.status:
            raise self._failure(result)
        return result.stdout

    def _ask(self, *argv: str, stdin: str = "") -> Result:
        """For a question to which a refusal is an answer too."""
        result = self._run(*argv, stdin=stdin)
        if result.status and self._got_no_reply(result):
            raise self._failure(result)
        return result

    def _run(self, *argv: str, stdin: str = "") -> Result:
        return run_command(argv, timeout=self._timeout, stdin=stdin)

    def _got_no_reply(self, result: Result) -> bool:
        return result.status < 0 or bool(self._SYSTEM.lost_contact.search(result.stderr or result.stdout))

    def _failure(self, result: Result) -> SiteError:
        if self._got_no_reply(result):
            fix = f"Check that {self._SYSTEM.name} is up: run {self._SYSTEM.probe} here."
            return SiteError(result.complaint, fix=fix, uncertain=True)
        return SiteError(result.complaint)

    def _garbled(self, command: str, answer: str) -> SiteError:
        cause = f"cannot understand the answer of {command}: {answer[-300:]!r}"
        return SiteError(cause, fix=f"Check that the {command} on the PATH belongs to {self._SYSTEM.name}.")


def job_number(job_id: str) -> str:
    """PBS and Torque add the server's name, not always in the same spelling."""
    return job_id.partition(".")[0]


def unix_user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        raise SiteError(f"user id {os.getuid()} has no name here", fix="Check this machine's user database.") from None
