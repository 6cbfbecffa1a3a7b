"""Installed outside the checkout, and used by someone who is not root."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import Towline
from support.containers import as_user, must_run, public_folder
from support.slurm import slurm_cluster
from support.sweep import check_sweep, write_site, write_sweep

pytestmark = pytest.mark.components

CHECKOUT = Path(__file__).parents[2]
IS_ROOT = os.geteuid() == 0
NOBODY = 65534


def pip(folder, command, *args):
    must_run(folder / "venv/bin/pip", command, "--no-index", "--find-links", os.environ["TOWLINE_TEST_WHEELS"], *args)


def install(folder, requirement):
    """Only what runs is compiled, and by the owner of the files: pip would spend most of its time on the rest."""
    pip(folder, "install", "--no-compile", requirement)
    must_run(folder / "venv/bin/python", "-I", "-c", "import towline.cli, towline_broker.server, httpcore")


@pytest.fixture
def folder():
    """With a copy of the checkout as a git repository, and an empty virtual environment."""
    with public_folder() as folder:
        listed = must_run("git", "-C", CHECKOUT, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        for name in (name for name in listed.split("\0") if (CHECKOUT / name).is_file()):
            (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / "source" / name)
        git = ("git", "-C", folder / "source", "-c", "user.name=test", "-c", "user.email=test@localhost")
        for command in (("init", "-q"), ("add", "-A"), ("commit", "-qm", "copy")):
            must_run(*git, *command)
        # Root's own interpreter may lie where other users cannot reach it.
        must_run("/usr/bin/python3" if IS_ROOT else sys.executable, "-m", "venv", folder / "venv")
        yield folder


def test_from_a_git_url(folder, slurm):
    install(folder, f"git+file://{folder}/source")
    shutil.rmtree(folder / "source")
    with contextlib.closing(Towline(folder / "user", [folder / "venv/bin/towline"], **slurm.env)) as towline:
        towline("run", write_sweep(towline, 8), "--site", write_site(towline))
        assert slurm.jobs() == []
        check_sweep(towline, 8)


@pytest.mark.thorough
def test_from_a_wheel_as_an_ordinary_user(folder, busybox_sif, mpi_sif):
    pip(folder, "wheel", "--no-deps", "--wheel-dir", folder, folder / "source")
    shutil.rmtree(folder / "source")
    install(folder, f"{next(folder.glob('towline-*.whl'))}[all]")
    program = as_user([str(folder / "venv/bin/towline")], NOBODY if IS_ROOT else None)
    with (
        slurm_cluster("nobody" if IS_ROOT else None) as slurm,
        contextlib.closing(Towline(folder / "user", program, HOME=str(folder / "user"), **slurm.env)) as towline,
    ):
        site = write_site(towline)
        towline.write(
            "mpi.sub",
            f"container_image = {mpi_sif}\nexecutable = /usr/bin/world\narguments = 4\nmpi_ranks = 4\nqueue\n",
        )
        for image, settings in (("", ""), ("busybox", f"container_image = {busybox_sif}")):
            job = write_sweep(towline, settings=settings)
            if IS_ROOT:
                subprocess.run(["chown", "-R", str(NOBODY), folder / "user"], check=True)
            towline("run", job, "--site", site)
            assert slurm.jobs() == []
            check_sweep(towline, image=image)
        towline("run", "mpi.sub", "--site", site)
        assert towline("logs", "3.0").stdout == "world=4 sum=10\n"
        assert (towline.work / "square7.txt").stat().st_uid != 0
