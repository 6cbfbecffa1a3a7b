"""The Slurm adapter: sbatch, squeue, scancel and sinfo."""

import re
from collections.abc import Callable
from dataclasses import replace

from towline_core.site import Shape
from towline_sites.adapter import TAG_PREFIX, Job
from towline_sites.batch import BatchAdapter, System
from towline_sites.script import Dialect
from towline_sites.slurm import listings
from towline_sites.slurm.fit import check_fit
from towline_sites.slurm.options import check_directives, dialect, sbatch_options


class SlurmAdapter(BatchAdapter):
    _SYSTEM = System(
        name="Slurm",
        probe="sinfo",
        acting=("sbatch", "squeue", "scancel"),
        variables="SLURM_",
        # Without --signal, Slurm sends TERM, and KILL after its KillWait; pending jobs go at once.
        cancel=("scancel", "--"),
        job_id=re.compile(r"^(?:Submitted batch job )?(\d+)(?:;\S+)?\s*$", re.MULTILINE),
        lost_contact=re.compile(
            r"unable to contact slurm controller|timed out|zero bytes were transmitted|communication \w+ failure"
            r"|message (send|receive) failure|unexpected message|missing socket|connection (reset|refused)|broken pipe"
            r"|transport endpoint|standby mode|protocol authentication error",
            re.IGNORECASE,
        ),
        cancelled=re.compile(r"Invalid job id|already completing or completed"),
    )

    def poll(self) -> dict[str, Job]:
        return listings.parse_jobs(self._answer("squeue", "--all", f"--user={self._account.uid}", listings.JOBS.format))

    def _shape_checker(self) -> Callable[[Shape], None]:
        self._answer("scancel", "--version")
        groups = listings.parse_node_groups(self._answer("sinfo", "--all", "--exact", listings.NODE_GROUPS.format))

        def check(shape: Shape) -> None:
            check_directives(shape)
            _, *options = self._submit_command(shape, f"{TAG_PREFIX}check")
            check_fit(shape, groups, self._ask("sbatch", "--test-only", *options, stdin="#!/bin/bash\ntrue\n"))

        return check

    def _submit_command(self, shape: Shape, tag: str) -> list[str]:
        # Centres tell their users to set this variable, and ignoring it would bill the wrong project.
        usual = None if self._user else self._shell.environment().get("SBATCH_ACCOUNT")
        return ["sbatch", *sbatch_options(replace(shape, account=shape.account or usual), tag, self._account.home)]

    def _dialect(self, shape: Shape) -> Dialect:
        return dialect(shape)

    def _hosts(self) -> list[str]:
        listing = listings.NODE_ADDRESSES
        rows = listing.rows(self._answer("sinfo", "--all", "--Node", listing.format))
        named = {name for shape in self._spec.shapes for name in (shape.queue or "").split(",")}
        # A star marks the default partition.
        ours = [node for queue, node in rows if queue.removesuffix("*") in named or ("" in named and "*" in queue)]
        return ours or [node for _, node in rows]
