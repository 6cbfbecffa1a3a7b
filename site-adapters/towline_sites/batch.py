"""What the adapters of batch systems share: one script, one way to run commands and to judge their failures."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import ClassVar, Self

from towline_core.errors import InputError
from towline_core.site import Shape, SiteSpec
from towline_sites import sudo
from towline_sites.adapter import Job, Launch, SiteError
from towline_sites.gateway import Gateway
from towline_sites.logs import HomeLogs, Logs, home_log
from towline_sites.script import Dialect, batch_script
from towline_sites.shell import Account, Result, open_shell
from towline_wire.route import address_seen_by


@dataclass(frozen=True)
class System:
    """A batch system's commands, and its words."""

    name: str
    probe: str  # a command with which a person can see whether it is up
    acting: tuple[str, ...]  # the commands that submit, list and cancel a user's jobs
    variables: str  # how the names of its environment variables start
    cancel: tuple[str, ...]  # job ids follow
    job_id: re.Pattern[str]  # finds the id in what a submission prints
    lost_contact: re.Pattern[str]  # a request got no proper reply, and may have been acted on
    cancelled: re.Pattern[str]  # a job has ended, or is about to


class BatchAdapter(ABC):
    _SYSTEM: ClassVar[System]

    def __init__(self, spec: SiteSpec, folder: Path, *, timeout: float = 60.0) -> None:
        self._spec = spec
        self._shell = open_shell(spec)
        self._logs = HomeLogs(self._shell) if spec.ssh else Logs(folder)
        self._timeout = timeout
        self._user: Account | None = None  # whom sudo acts for
        self._programs = cache(lambda: sudo.program_paths(self._shell, self._SYSTEM.acting))

    def acting_for(self, user: str) -> Self:
        """An adapter whose allocations belong to that Unix account."""
        account = sudo.find_account(self._shell, user)
        adapter = copy.copy(self)
        adapter._user = None if account.uid == self._shell.account().uid else account
        return adapter

    def sudo_rule(self) -> str:
        paths = list(self._programs().values())
        return sudo.rule(self._shell.account().name, self._spec.users, paths, self._SYSTEM.variables)

    def gateways(self) -> list[Gateway]:
        return [Gateway(self._shell, self._known_hosts)]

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
        # We could neither read nor delete another account's logs, so they all go to one file there.
        log = home_log(self._user.home, self._spec.name) if self._user else self._logs.prepare(launch.tag)
        script = batch_script(self._spec, launch, self._dialect(launch.shape), log)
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
        return None if self._spec.ssh else address_seen_by(self._known_hosts())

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

    @property
    def _account(self) -> Account:
        return self._user or self._shell.account()

    def _known_hosts(self) -> list[str]:
        try:
            return list(self._hosts())
        except SiteError:
            return []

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
        if not (self._user and argv[0] in self._SYSTEM.acting):
            return self._shell.run(argv, timeout=self._timeout, stdin=stdin)
        command = sudo.as_user(self._user, self._SYSTEM.variables, [self._programs()[argv[0]], *argv[1:]])
        result = self._shell.run(command, timeout=self._timeout, stdin=stdin)
        if result.status and (refusal := sudo.refusal(result.stderr, self._spec.name)):
            raise refusal
        return Result(argv[0], result.status, result.stdout, result.stderr)

    def _got_no_reply(self, result: Result) -> bool:
        return result.status < 0 or bool(self._SYSTEM.lost_contact.search(result.stderr or result.stdout))

    def _failure(self, result: Result) -> SiteError:
        if self._got_no_reply(result):
            place = f"on {self._spec.ssh}" if self._spec.ssh else "here"
            fix = f"Check that {self._SYSTEM.name} is up: run {self._SYSTEM.probe} {place}."
            return SiteError(result.complaint, fix=fix, uncertain=True)
        return SiteError(result.complaint)

    def _garbled(self, command: str, answer: str) -> SiteError:
        cause = f"cannot understand the answer of {command}: {answer[-300:]!r}"
        return SiteError(cause, fix=f"Check that the {command} on the PATH belongs to {self._SYSTEM.name}.")


def job_number(job_id: str) -> str:
    """PBS and Torque add the server's name, not always in the same spelling."""
    return job_id.partition(".")[0]
