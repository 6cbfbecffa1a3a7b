"""Start a world of two ranks as a task would, for `towline site test`."""

from __future__ import annotations

import ctypes.util
import glob
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from towline_pilot.mpi.addresses import LOOPBACK
from towline_pilot.mpi.local import mpi_command
from towline_pilot.mpi.plan import gang_command
from towline_wire.gang import Gang

_RANKS = 2
_IN_C = r"""
#include <mpi.h>
#include <stdio.h>

int main(void) {
    int size;
    MPI_Init(NULL, NULL);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("towline-world=%d\n", size);
    return MPI_Finalize();
}
"""
_WITH_MPI4PY = "from mpi4py import MPI; print(f'towline-world={MPI.COMM_WORLD.size}')"
# Open MPI's world is the address of a symbol, and MPICH's a fixed number.
_WITH_CTYPES = """
import ctypes, sys
mpi, size = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL), ctypes.c_int()
mpi.MPI_Init(None, None)
mpi.MPI_Comm_size(getattr(mpi, "ompi_mpi_comm_world", 0x44000000), ctypes.byref(size))
print(f"towline-world={size.value}")
mpi.MPI_Finalize()
"""


def check(launcher: str, folder: str, environment: Mapping[str, str]) -> str:
    """Says what worked, or raises ValueError with the cause and the fix. `environment` is what tasks start from."""
    env = {**environment, "TMPDIR": folder}
    program, built_with = _program(folder, env) or (["/bin/sh", "-c", "echo towline-world=0"], "")
    status, output = _run(*_world(launcher, program, folder, env), folder)
    sizes = [int(size) for size in re.findall(r"towline-world=(\d+)", output)]
    fix = (
        "Load one MPI in the site's `setup`, and set `mpi` in the site file to fit it: mpiexec for its own launcher "
        "(which TOWLINE_MPIEXEC can name), srun-pmi2 for MPICH, or srun-pmix for Open MPI."
    )
    if built_with and 1 in sizes:
        raise ValueError(f"{launcher} does not fit {built_with}: each rank ran as a world of one. {fix}")
    if status:
        raise ValueError(f"{launcher} failed with status {status}: {output[-350:]} {fix}")
    if len(sizes) != _RANKS:
        raise ValueError(f"{launcher} was asked for {_RANKS} ranks, and started {len(sizes)}. {fix}")
    if not built_with:
        return f"{launcher} started {_RANKS} ranks; there is no MPI library at hand to show that they form one world"
    return f"{launcher} started one world of {_RANKS} ranks, with {built_with}"


def _program(folder: str, env: dict[str, str]) -> tuple[list[str], str] | None:
    """A command that prints the size of its world, and where its MPI comes from."""
    path = env.get("PATH", os.defpath)
    if compiler := shutil.which("mpicc", path=path):
        Path(folder, "world.c").write_text(_IN_C)
        if _run([compiler, "-o", "world", "world.c"], env, folder)[0] == 0:
            return [os.path.join(folder, "world")], compiler
    python = shutil.which("python3", path=path)
    if python and _run([python, "-c", "import mpi4py"], env, folder)[0] == 0:
        return [python, "-c", _WITH_MPI4PY], f"the mpi4py of {python}"
    library = _library(env)
    return ([sys.executable, "-I", "-S", "-c", _WITH_CTYPES, library], library) if library else None


def _library(env: dict[str, str]) -> str | None:
    folders = env.get("LD_LIBRARY_PATH", "").split(":")
    if launcher := shutil.which("mpiexec", path=env.get("PATH", os.defpath)):
        folders += [os.path.join(Path(launcher).parents[1], name) for name in ("lib", "lib64")]
    for folder in filter(None, folders):
        for name in ("libmpi", "libmpich"):
            if found := glob.glob(f"{glob.escape(folder)}/{name}.so*"):
                return min(found)
    return ctypes.util.find_library("mpi") or ctypes.util.find_library("mpich")


def _world(launcher: str, program: list[str], folder: str, env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    if launcher == "mpiexec":
        return mpi_command(program, _RANKS), env
    host = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    gang = Gang(secret="", place=0, ranks=[_RANKS], hosts=[host], addresses=[[LOOPBACK]], launcher=launcher)
    argv, added = gang_command(gang, program, {}, folder=folder, temp=folder)
    return argv, {**env, **added}


def _run(argv: list[str], env: dict[str, str], folder: str) -> tuple[int, str]:
    # A file, since a daemon that the program leaves behind would keep a pipe open.
    with tempfile.TemporaryFile(dir=folder) as file:
        done = subprocess.run(argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        file.seek(0)
        return done.returncode, file.read().decode(errors="replace").strip()
