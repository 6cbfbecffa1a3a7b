"""Finds the flags with which an image starts, by starting it the way that a task will."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path

from towline_containers import gpus
from towline_containers.apptainer.image import ApptainerLauncher, absent_command
from towline_containers.apptainer.program import Program, last_words
from towline_containers.base import ContainerError, Request
from towline_containers.calls import START_SECONDS, Outcome, run
from towline_containers.trial import RUNSCRIPT, STARTED

_UNPACKED = re.compile(r"Convert(ing)? SIF file to (temporary )?sandbox")
# Built-ins only: an image may hold a shell and nothing else.
_REPORT = f"""
echo {STARTED}
if [ -r {RUNSCRIPT} ]; then while read -r line; do printf '%s\\n' "$line"; done <{RUNSCRIPT}; fi
"""


class StartError(ContainerError):
    """The image is of no use in this form. The cause is what the runtime said."""


def probe(program: Program, path: Path, cache: Path) -> ApptainerLauncher:
    gpu_flag = "--rocm" if gpus.is_amd() else "--nv"
    refusals = []
    for flags in _flag_sets():
        image = ApptainerLauncher(program, str(path), flags, gpu_flag)
        outcome = _start(image, cache)
        image = image._replace(unpacks_at_each_start=_UNPACKED.search(outcome.stderr) is not None)
        if STARTED in outcome.stdout:
            return image._replace(has_shell=True, entry_point_evaluates=_evaluates(program, outcome.stdout))
        words = last_words(outcome.stderr)
        # The runtime looks for the command last of all, so an image without a shell has started by then.
        if absent_command(words) == "/bin/sh":
            return image
        refusals.append(words)
    raise StartError("; ".join(dict.fromkeys(refusals)))


def _flag_sets() -> list[tuple[str, ...]]:
    # Root inside another container lacks some of the capabilities that the runtime asks for by default.
    return [(), ("--no-privs",), ("--userns",)] if os.geteuid() == 0 else [(), ("--userns",)]


def _start(image: ApptainerLauncher, cache: Path) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="probe-", dir=cache) as folder:
        argv, environ = image.command(Request(["/bin/sh", "-c", _REPORT], folder, {"HOME": folder}, folder))
        # Only its remarks tell that the runtime has unpacked the image.
        argv.remove("--silent")
        return run(argv, environ, Path(folder), START_SECONDS)


def _evaluates(program: Program, runscript: str) -> bool:
    """Whether the entry point passes its arguments through `eval`, as one converted from Docker's may."""
    can_be_told_not_to = program.has_no_eval and "SINGULARITY_NO_EVAL" in runscript
    return 'eval "set ${SINGULARITY_OCI_RUN}"' in runscript and not can_be_told_not_to
