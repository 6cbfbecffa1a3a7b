"""An MPI program that checks the size of its world, compiled at test time, and an image that holds it."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from support.containers import build_image, make_busybox_root, must_run, public_folder, tool

# The ranks contribute 1 to N, so a world of four prints "world=4 sum=10".
_WORLD = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, size, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int share = rank + 1;
    MPI_Allreduce(&share, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("world=%d sum=%d\n", size, sum);
    MPI_Finalize();
    return argc > 1 && atoi(argv[1]) == size ? 0 : 3;
}
"""


def without_network(argv: list[str]) -> list[str]:
    """`argv` in a network of its own with only loopback, since launchers listen on every address."""
    enter, leave = ["--net"], []
    if os.geteuid() != 0:
        enter += ["--map-current-user", "--keep-caps"]
        leave += [tool("setpriv"), "--inh-caps=-all", "--ambient-caps=-all"]
    # Without a second address, getaddrinfo() takes the machine to have no IPv4.
    set_up = '"$0" link set lo up && "$0" address add 127.0.0.2/8 dev lo && exec "$@"'
    return [tool("unshare"), *enter, "/bin/sh", "-c", set_up, tool("ip"), *leave, *argv]


def _compile(compiler: str, output: Path) -> Path:
    source = output.with_suffix(".c")
    source.write_text(_WORLD)
    must_run(compiler, "-o", output, source)
    return output


def _install(program: str | Path, root: Path) -> None:
    """Copies a program to the image's /usr/bin, and its libraries to where they are on this machine."""
    shutil.copy(program, root / "usr/bin")
    for library in re.findall(r"(/\S+) \(0x", must_run("ldd", program)):
        copy = root / library.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)


@pytest.fixture(scope="session")
def mpi_shelf() -> Iterator[Path]:
    with public_folder() as folder:
        yield folder


@pytest.fixture(scope="session")
def mpi_program(mpi_shelf: Path) -> Path:
    """Built with MPICH. `world N` prints `world=SIZE sum=SUM` from rank 0, and exits 3 unless SIZE is N."""
    return _compile("mpicc.mpich", mpi_shelf / "world")


@pytest.fixture(scope="session")
def openmpi_program(mpi_shelf: Path) -> Path:
    """The same program, built with Open MPI."""
    return _compile("mpicc.openmpi", mpi_shelf / "world-openmpi")


@pytest.fixture(scope="session")
def mpi_sif(mpi_shelf: Path, mpi_program: Path) -> Path:
    """Busybox, MPICH's launcher, and `mpi_program` as /usr/bin/world."""
    root = make_busybox_root(mpi_shelf / "root")
    for program in (mpi_program, tool("mpiexec.hydra"), tool("hydra_pmi_proxy")):
        _install(program, root)
    return build_image(root, mpi_shelf / "mpi.sif")
