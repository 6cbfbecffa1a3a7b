"""The Grid Engine adapter: qsub, qstat, qdel and qconf."""

import re
from collections.abc import Callable
from xml.etree import ElementTree

from towline_core.errors import InputError
from towline_core.site import Shape
from towline_sites.adapter import TAG_PREFIX, Job
from towline_sites.batch import BatchAdapter, System
from towline_sites.gridengine import options
from towline_sites.script import Dialect
from towline_sites.shell import Result

_LISTING = re.compile(r"<job_info\b.*</job_info>", re.DOTALL)
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_NOT_NOW = re.compile(r"jobs are allowed per (user|cluster)")


class GridEngineAdapter(BatchAdapter):
    _SYSTEM = System(
        name="Grid Engine",
        probe="qhost",
        acting=("qsub", "qstat", "qdel"),
        variables="SGE_",
        cancel=("qdel",),
        job_id=re.compile(r"^(?:Your job )?(\d+)(?: .* has been submitted)?\s*$", re.MULTILINE),
        lost_contact=re.compile(r"commlib error|unable to (send message to|contact) qmaster|failed receiving gdi"),
        cancelled=re.compile(r"does not exist|has deleted job|for deletion|already in deletion"),
    )

    def poll(self) -> dict[str, Job]:
        # The plain listing cuts names short. `-s` overrides a default in the user's .sge_qstat.
        text = self._answer("qstat", "-xml", "-s", "prs", "-u", self._account.name)
        listing = _LISTING.search(_NOT_XML.sub("", text))
        try:
            entries = list(ElementTree.fromstring(listing[0] if listing else "").iter("job_list"))
        except ElementTree.ParseError:
            raise self._garbled("qstat", text) from None
        rows = [[entry.findtext(field, "") for field in ("JB_name", "JB_job_number", "state")] for entry in entries]
        if not all(map(all, rows)):
            raise self._garbled("qstat", text)
        return {name: _job(job_id, state) for name, job_id, state in rows if name.startswith(TAG_PREFIX)}

    def _shape_checker(self) -> Callable[[Shape], None]:
        return self._check_shape

    def _check_shape(self, shape: Shape) -> None:
        trial = self._try_out(self._submit_command(shape, f"{TAG_PREFIX}check"))
        if trial.status and not _NOT_NOW.search(trial.stderr):
            raise InputError(trial.complaint, fix="Change the shape to what works for your own qsub jobs here.")

    def _submit_command(self, shape: Shape, tag: str) -> list[str]:
        consumables = options.parse_consumables(self._answer("qconf", "-sc")) if shape.memory or shape.gpus else {}
        command = ["qsub", *options.qsub_options(shape, tag, consumables)]
        named = options.named_environment(shape)
        if shape.cpus == 1 and not named:
            return command
        choices = [[*command, "-pe", name, str(shape.cpus)] for name in self._environments(named)]
        # Each environment is offered by only some queues, and to only some users.
        return next((each for each in choices if len(choices) > 1 and not self._try_out(each).status), choices[0])

    def _environments(self, named: str | None) -> list[str]:
        """The parallel environments that keep a job's slots on one host. The pilot could use no others."""
        if named:
            rule = self._allocation_rule(named)
            if rule in ("$fill_up", "$round_robin"):
                cause = f"the parallel environment {named} may spread the slots over several hosts"
                raise InputError(cause, fix="Name one whose allocation_rule is $pe_slots, or remove the directive.")
            return [named]
        listed = re.findall(r"^\S+$", self._ask("qconf", "-spl").stdout, re.MULTILINE)
        if names := [name for name in listed if self._allocation_rule(name) == "$pe_slots"]:
            return sorted(names, key=lambda name: name != "smp")
        cause = "Grid Engine has no parallel environment that keeps a job's slots on one host"
        raise InputError(cause, fix='Set cpus = 1, or name one, as in directives = ["-pe smp"].')

    def _allocation_rule(self, environment: str) -> str | None:
        rule = re.search(r"^allocation_rule\s+(\S+)", self._ask("qconf", "-sp", environment).stdout, re.MULTILINE)
        return rule[1] if rule else None

    def _try_out(self, command: list[str]) -> Result:
        """`-w v` asks whether an empty cluster could run the job, and queues nothing."""
        return self._ask(*command, "-w", "v", stdin="#!/bin/bash\ntrue\n")

    def _dialect(self, shape: Shape) -> Dialect:
        return options.DIALECT

    def _hosts(self) -> list[str]:
        return re.findall(r"^[\w.-]+$", self._answer("qconf", "-sel"), re.MULTILINE)


def _job(job_id: str, letters: str) -> Job:
    if "d" in letters:
        return Job(job_id, "ending")
    if "E" in letters:
        return Job(job_id, "pending", f"in error state {letters}; qstat -j {job_id} says why")
    if re.fullmatch(r"h?R?qw?", letters):
        return Job(job_id, "pending", "held" if "h" in letters else "")
    if re.fullmatch(r"h?R?[rt]", letters):
        return Job(job_id, "running")
    return Job(job_id, "unknown", f"state {letters}")
