"""A cluster of each kind: a real Slurm or Grid Engine, or a pretend PBS, Torque or LSF."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from shlex import join

import pytest

from support.commands import eventually
from towline_core.site import SiteSpec
from towline_sites import open_adapter

GRIDENGINE_SANDBOX = Path(__file__).parents[2] / "tools" / "gridengine-sandbox"
PRETEND = Path(__file__).with_name("pretend_batch.py")
PRETENDED = ("qsub", "qselect", "qstat", "qdel", "pbsnodes", "bsub", "bjobs", "bkill", "bqueues", "bhosts")


@dataclass(frozen=True)
class Cluster:
    kind: str
    env: dict[str, str]  # what to add to an environment to point the batch commands here
    submit: str = "qsub"
    queries: tuple[str, ...] = ("qselect", "qstat")
    cancel: str = "qdel"
    hold: str = "-h"
    folder: Path | None = None  # of a pretend cluster

    def submitted(self):
        """The arguments of each of a pretend cluster's unfinished jobs."""
        return [json.loads(path.read_text())["argv"] for path in self.folder.glob("jobs/*.json")]


def real(kind, *marks):
    return pytest.param(kind, marks=[pytest.mark.components, *marks])


def pretend_cluster(kind, folder):
    for name in ("bin", "jobs", "home"):
        (folder / name).mkdir(parents=True)
    for command in PRETENDED:
        argv = join([sys.executable, "-IS", str(PRETEND), str(folder), kind, command])
        write_command(folder / "bin", command, f'exec {argv} "$@"')
    env = {"PATH": f"{folder}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"}
    commands = ("bsub", ("bjobs",), "bkill", "-H") if kind == "lsf" else ()
    return Cluster(kind, env, *commands, folder=folder)


def write_command(folder, name, lines):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{lines}\n")
    (folder / name).chmod(0o755)


class Wrappers:
    """Puts shell lines in the place of a command, which they can call as `real`, for those who use `path`."""

    def __init__(self, folder, real_path):
        self.folder, self.path, self._real_path = folder, f"{folder}:{real_path}", real_path

    def __call__(self, name, lines):
        write_command(self.folder, name, f'real() {{ {shutil.which(name, path=self._real_path)} "$@"; }}\n{lines}')

    def remove_all(self):
        shutil.rmtree(self.folder, ignore_errors=True)


@pytest.fixture(scope="session")
def gridengine():
    """One host with 8 slots, 16 GB and 2 counted GPUs."""
    assert shutil.which("qconf"), "Grid Engine is not installed; run tools/install-components"
    if os.getuid():
        pytest.skip("Grid Engine listens on every address, and only root gets a private network to run it in")
    with tempfile.TemporaryDirectory(prefix="gridengine-", dir="/tmp") as folder:
        # Jobs inherit the daemons' environment.
        options = {"env": {"PATH": os.environ["PATH"]}, "capture_output": True, "text": True}
        started = subprocess.run([GRIDENGINE_SANDBOX, "start", folder], **options)
        assert started.returncode == 0, started.stderr
        try:
            yield Cluster(
                "gridengine", dict(word.split("=") for word in started.stdout.split()[1:]), queries=("qstat",)
            )
        finally:
            subprocess.run([GRIDENGINE_SANDBOX, "stop", folder], check=True, **options)


@pytest.fixture
def cluster(request, kind, tmp_path, monkeypatch):
    """The cluster of the test's `kind`, which this process's batch commands then reach. It is left empty."""
    if kind == "slurm":
        chosen = Cluster(kind, request.getfixturevalue("slurm").env, "sbatch", ("squeue",), "scancel", "--hold")
    elif kind == "gridengine":
        chosen = request.getfixturevalue("gridengine")
    else:
        chosen = pretend_cluster(kind, tmp_path / "cluster")
    path = chosen.env.get("PATH", os.environ["PATH"])
    for name, value in chosen.env.items():
        monkeypatch.setenv(name, value)
    yield chosen
    monkeypatch.setenv("PATH", path)
    adapter = open_adapter(SiteSpec("lab", kind, ()), tmp_path)

    def emptied():
        jobs = adapter.poll()
        adapter.cancel(job.id for job in jobs.values())
        return not jobs

    eventually(emptied)
