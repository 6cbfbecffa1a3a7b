"""The Slurm adapter: sbatch, squeue, scancel and sinfo."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from towline_core.errors import InputError
from towline_core.site import Shape, SiteSpec
from towline_sites.adapter import TAG_PREFIX, Job, Launch, SiteError
from towline_sites.commands import Result, run_command
from towline_sites.logs import Logs
from towline_sites.route import address_seen_by
from towline_sites.script import batch_script
from towline_sites.slurm import listings
from towline_sites.slurm.fit import check_fit
from towline_sites.slurm.options import check_directives, dialect, sbatch_options

# Slurm's words for a request that got no proper reply. The controller may have acted on it.
_LOST_CONTACT = re.compile(
    r"unable to contact slurm controller|timed out|zero bytes were transmitted|communication \w+ failure"
    r"|message (send|receive) failure|unexpected message|missing socket|connection (reset|refused)|broken pipe"
    r"|transport endpoint|standby mode|protocol authentication error",
    re.IGNORECASE,
)
_JOB_ID = re.compile(r"^(?:Submitted batch job )?(\d+)(?:;\S+)?\s*$", re.MULTILINE)
_ALREADY_ENDED = re.compile(r"Invalid job id|already completing or completed")


class SlurmAdapter:
    def __init__(self, spec: SiteSpec, folder: Path, *, timeout: float = 60.0) -> None:
        self._spec = spec
        self._logs = Logs(folder)
        self._timeout = timeout

    def check(self) -> None:
        self.poll()
        self._answer("scancel", "--version")
        groups = listings.parse_node_groups(self._answer("sinfo", "--all", "--exact", listings.NODE_GROUPS.format))
        for number, shape in enumerate(self._spec.shapes, 1):
            try:
                check_directives(shape)
                check_fit(shape, groups, self._try_out(shape))
            except InputError as error:
                cause = f"shape {number} of site {self._spec.name} ({shape.describe()}) cannot run: {error.cause}"
                raise InputError(cause, fix=error.fix) from None

    def submit(self, launch: Launch) -> str:
        script = batch_script(self._spec, launch, dialect(launch.shape), self._logs.prepare(launch.tag))
        result = self._run("sbatch", *sbatch_options(launch.shape, launch.tag), stdin=script)
        if result.status:
            raise _failure(result)
        job_ids: list[str] = _JOB_ID.findall(result.stdout)
        if not job_ids:
            raise SiteError(f"sbatch printed no job id: {result.stdout[-300:]!r}", uncertain=True)
        return job_ids[-1]

    def poll(self) -> dict[str, Job]:
        return listings.parse_jobs(self._answer("squeue", "--all", f"--user={os.getuid()}", listings.JOBS.format))

    def cancel(self, job_ids: Iterable[str]) -> None:
        ids = list(job_ids)
        if not ids:
            return
        # Without --signal, Slurm sends TERM, and KILL after its KillWait; pending jobs go at once.
        result = self._run("scancel", "--", *ids)
        complaints = result.stderr.strip().splitlines()
        if result.status and not (complaints and all(map(_ALREADY_ENDED.search, complaints))):
            raise _failure(result)

    def output(self, tag: str) -> str:
        return self._logs.tail(tag)

    def forget(self, tag: str) -> None:
        self._logs.delete(tag)

    def route(self) -> str | None:
        listing = listings.NODE_ADDRESSES
        try:
            rows = listing.rows(self._answer("sinfo", "--all", "--Node", listing.format))
        except SiteError:
            return None
        named = {name for shape in self._spec.shapes for name in (shape.queue or "").split(",")}
        # A star marks the default partition.
        ours = [node for queue, node in rows if queue.removesuffix("*") in named or ("" in named and "*" in queue)]
        return address_seen_by(ours or [node for _, node in rows])

    def _try_out(self, shape: Shape) -> Result:
        options = sbatch_options(shape, f"{TAG_PREFIX}check")
        trial = self._run("sbatch", "--test-only", *options, stdin="#!/bin/bash\ntrue\n")
        if trial.status and _got_no_reply(trial):
            raise _failure(trial)
        return trial

    def _answer(self, *argv: str) -> str:
        result = self._run(*argv)
        if result.status:
            raise _failure(result)
        return result.stdout

    def _run(self, *argv: str, stdin: str = "") -> Result:
        return run_command(argv, timeout=self._timeout, stdin=stdin)


def _got_no_reply(result: Result) -> bool:
    return result.status < 0 or bool(_LOST_CONTACT.search(result.stderr))


def _failure(result: Result) -> SiteError:
    if _got_no_reply(result):
        return SiteError(result.complaint, fix="Check that Slurm is up: run sinfo here.", uncertain=True)
    return SiteError(result.complaint)
