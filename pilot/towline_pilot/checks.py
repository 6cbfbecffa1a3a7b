"""Try out what tasks will need on this node, for `towline site test`."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from towline_containers import Runtime
from towline_containers.survey import Finding, survey
from towline_pilot import mpi
from towline_pilot.errands import within
from towline_pilot.folders import remove_tree
from towline_pilot.processes import kill_children
from towline_pilot.surroundings import Surroundings
from towline_wire.sync import Check
from towline_wire.units import format_size

_PATIENCE_SECONDS = 60.0
_SPOOL_FIX = "Set `spool` in the site file to a folder that the nodes can write to, and the login node can see."
_SCRATCH_FIX = "Set `scratch` in the site file to a folder on the nodes that has room and is not mounted noexec."
_LOAD_RUNTIME = "If tasks need containers, load a working runtime, such as Apptainer, in the site file's `setup`."
_LOAD_MPI = "If tasks need MPI, load a working one in the site file's `setup`, or export TOWLINE_MPIEXEC there."


def run_checks(folder: str, runtime: Runtime | None, surroundings: Surroundings, spool: str | None) -> dict[str, Check]:
    """Call before the pilot has children: whatever the checks leave running is killed."""
    launcher, environment = surroundings.launcher, surroundings.environment
    checks = {
        "python": _ok(f"Python {platform.python_version()} at {sys.executable}"),
        "scratch": _try(_scratch, folder, _SCRATCH_FIX),
        "container": _container(runtime.findings if runtime else survey(os.environ)),
        "mpi": _absent("no mpiexec is on PATH", _LOAD_MPI),
    }
    if spool:
        checks["spool"] = _try(lambda _: _spool(spool), folder, _SPOOL_FIX)
    if launcher != "mpiexec" or mpi.mpi_available(environment):
        checks["mpi"] = _try(lambda trial: mpi.check(launcher, trial, environment), folder, _LOAD_MPI)
    return checks


def _try(check: Callable[[str], str], folder: str, fix: str) -> Check:
    trial = os.path.join(folder, "trial")
    try:
        os.mkdir(trial)
        return _ok(within(_PATIENCE_SECONDS, lambda: check(trial)))
    except (OSError, ValueError) as error:
        return _failed(_brief(str(error)), fix)
    finally:
        kill_children(warning=0.2)
        remove_tree(trial)


def _scratch(trial: str) -> str:
    scratch, program = Path(trial).parents[1], Path(trial, "program")
    try:
        program.write_text("#!/bin/sh\n")
        program.chmod(0o700)
        subprocess.run([program], check=False)
    except OSError as error:
        raise ValueError(f"cannot write and run a program in {scratch}: {error.strerror}") from None
    return f"{format_size(shutil.disk_usage(trial).free)} free in {scratch}"


def _container(findings: Sequence[Finding]) -> Check:
    if not findings:
        return _absent("no apptainer, singularity, ch-run, shifter, podman or docker is on PATH", _LOAD_RUNTIME)
    working = [f"{each.name} {each.detail}" for each in findings if each.driver]
    broken = [f"{each.name} cannot be used ({_brief(each.detail)})" for each in findings if not each.driver]
    detail = "; ".join([*working, *broken])
    return _ok(detail) if working else _failed(detail, _LOAD_RUNTIME)


def _spool(spool: str) -> str:
    os.makedirs(spool, exist_ok=True)
    os.rmdir(tempfile.mkdtemp(prefix=".", dir=spool))
    return f"{format_size(shutil.disk_usage(spool).free)} free in {spool}"


def _ok(detail: str) -> Check:
    return {"verdict": "ok", "detail": detail, "fix": ""}


def _failed(detail: str, fix: str) -> Check:
    return {"verdict": "failed", "detail": detail, "fix": fix}


def _brief(words: str) -> str:
    return " ".join(words.split())[-600:]


def _absent(detail: str, fix: str) -> Check:
    return {"verdict": "absent", "detail": detail, "fix": fix}
