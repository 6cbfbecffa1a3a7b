"""The LSF adapter: bsub, bjobs, bkill, bqueues and bhosts."""

import os
import re
from collections.abc import Callable

from towline_core.errors import InputError
from towline_core.site import Shape
from towline_sites import shapes
from towline_sites.adapter import TAG_PREFIX, Job, JobState
from towline_sites.batch import BatchAdapter, System
from towline_sites.script import Dialect

_FIELDS = "jobid stat job_name pend_reason delimiter='|'"
_HEADING = "JOBID|STAT|JOB_NAME|PEND_REASON\n"
_ROW = re.compile(r"^(\d+)\|(\w+)\|([^|\n]*)\|(.*)$", re.MULTILINE)
_STATES: dict[str, JobState] = {
    **dict.fromkeys(("PEND", "PSUSP", "WAIT", "PROV"), "pending"),
    "RUN": "running",
    **dict.fromkeys(("DONE", "EXIT"), "ending"),
}
_RESERVED = {
    r"-(n|nnodes)(\s|\d|$)|-R\s.*span\[": "cpus",
    r"-W(\s|\d|$)": "walltime",
    r"-q(\s|$)": "queue",
    r"-(J|oo?|eo?|is?|r|Q|K|I\w*|pack|h|V)(\s|$)": None,
}


class LsfAdapter(BatchAdapter):
    _SYSTEM = System(
        name="LSF",
        probe="lsid",
        acting=("bsub", "bjobs", "bkill"),
        variables="LS",
        cancel=("bkill",),
        job_id=re.compile(r"Job <(\d+)> is submitted"),
        lost_contact=re.compile(
            r"LSF is down|not responding|cannot connect|timed? ?out|failed in an LSF library call", re.IGNORECASE
        ),
        cancelled=re.compile(r"is being terminated|already finished|No matching job found|in progress"),
    )

    def poll(self) -> dict[str, Job]:
        result = self._run("bjobs", "-u", self._account.name, "-o", _FIELDS)
        _, heading, rows = result.stdout.partition(_HEADING)
        # Releases differ in the exit status that goes with these words.
        if not heading and "No unfinished job found" in result.stderr + result.stdout:
            return {}
        if result.status:
            raise self._failure(result)
        if not rows.endswith("\n") or not _ROW.match(rows):
            raise self._garbled("bjobs", result.stdout)
        listed = _ROW.findall(rows)
        return {name: _job(job_id, stat, why) for job_id, stat, name, why in listed if name.startswith(TAG_PREFIX)}

    def _shape_checker(self) -> Callable[[Shape], None]:
        return self._check_shape

    def _check_shape(self, shape: Shape) -> None:
        """LSF has no trial submission, but bsub itself refuses a job that is over its queue's limits."""
        self._submit_command(shape, TAG_PREFIX)
        for queue in (shape.queue or "").split():
            if "No such queue" in self._ask("bqueues", queue).stderr:
                raise InputError(f"there is no queue {queue!r}", fix="Set queue to one that bqueues lists.")

    def _submit_command(self, shape: Shape, tag: str) -> list[str]:
        shapes.refuse_several_nodes(shape, "LSF")
        shapes.refuse_qos(shape, "LSF")
        shapes.refuse_directives(shape, _RESERVED)
        # Centres differ in what a bare number of memory counts, and in whether it is for each slot.
        memory = f"{shapes.megabytes(shape)}MB" if shape.memory else None
        values = {
            "-J": tag,
            "-o": os.devnull,  # without an output file, LSF sends mail
            "-cwd": self._account.home,
            "-n": shape.cpus,
            "-W": shapes.minutes(shape),
            "-R": f"{_selection(shape)}span[hosts=1]" + (f" rusage[mem={memory}/host]" if memory else ""),
            "-M": memory,
            "-gpu": shape.gpus and f"num={shape.gpus}",
            "-q": shape.queue,
            "-P": shape.account,
            "-U": shape.reservation,
        }
        chosen = {directive.split()[0] for directive in shape.directives} & {"-M", "-gpu", "-cwd"}
        ours = {option: value for option, value in values.items() if option not in chosen}
        return ["bsub", "-rn", *shapes.option_words(ours), *shapes.directive_words(shape)]

    def _dialect(self, shape: Shape) -> Dialect:
        return Dialect(warnings=("USR2",))  # at the wall time; bkill sends INT, TERM and KILL

    def _hosts(self) -> list[str]:
        return re.findall(r"^(\S+) +(?:ok|closed|unavail|unreach)", self._answer("bhosts", "-w"), re.MULTILINE)


def _selection(shape: Shape) -> str:
    if shape.constraint and re.search(r"[][\n]", shape.constraint):
        fix = 'Give only what goes inside select[], such as constraint = "model==gold".'
        raise InputError(f"constraint = {shape.constraint!r} cannot be asked for", fix=fix)
    return f"select[{shape.constraint}] " if shape.constraint else ""


def _job(job_id: str, stat: str, reason: str) -> Job:
    state = _STATES.get(stat)
    if state is None:
        return Job(job_id, "unknown", f"state {stat}")
    return Job(job_id, state, "" if reason == "-" else reason)
