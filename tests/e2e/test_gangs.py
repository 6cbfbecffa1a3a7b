"""MPI worlds across the two nodes of a real Slurm allocation."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support.commands import eventually, is_alive, lines_of, parent_of
from support.containers import make_busybox_root
from support.sweep import write_site

pytestmark = pytest.mark.components

LENT = ("/usr", "/lib", "/lib64", "/etc/alternatives", "/etc/openmpi")


@pytest.fixture
def site(towline, slurm):
    def write(settings=""):
        path = towline.work / write_site(towline, settings)
        return towline.write(path.name, path.read_text().replace("= 3", "= 1") + 'nodes = 2\nmemory = "4GB"')

    towline.env |= slurm.env
    yield write
    slurm.run("scancel", "--me")
    eventually(lambda: slurm.jobs() == [])


@pytest.fixture(scope="module")
def openmpi_root(mpi_shelf, openmpi_program):
    """Open MPI is hundreds of files, so this image has only the program, and the site lends it the rest."""
    root = make_busybox_root(mpi_shelf / "openmpi-root")
    shutil.copy(openmpi_program, root / "bin" / "world")
    return root


@pytest.mark.parametrize(
    ("program", "image", "launcher"),
    [
        ("mpi_program", "mpi_sif", "mpiexec"),
        pytest.param("openmpi_program", "openmpi_root", "mpiexec", marks=pytest.mark.thorough),
        pytest.param("mpi_program", "mpi_sif", "srun-pmi2", marks=pytest.mark.thorough),
        ("openmpi_program", "openmpi_root", "srun-pmix"),
    ],
)
def test_six_ranks_form_one_world_bare_and_in_apptainer(towline, site, request, program, image, launcher):
    bare = f"executable = {request.getfixturevalue(program)}\nqueue"
    contained = f"container_image = file://{request.getfixturevalue(image)}\nexecutable = world\nqueue"
    lent = [path for path in LENT if image == "openmpi_root" and os.path.exists(path)]
    towline.write("mpi.sub", f"arguments = 6\nmpi_ranks = 6\noutput = out$(Process)\n{bare}\n{contained}")
    towline("run", "mpi.sub", "--site", site(f'mpi = "{launcher}"\nshared_paths = {json.dumps(lent)}'))
    assert [lines_of(towline.work / f"out{index}") for index in range(2)] == [["world=6 sum=21"]] * 2


def test_n5_worlds_and_serial_tasks_share_an_allocation_and_every_node_gets_inputs_and_returns_outputs(towline, site):
    here = towline.work / "here"
    here.mkdir()
    # No process ends until all seven have started.
    script = f"""rank=${{PMI_RANK-${{OMPI_COMM_WORLD_RANK-serial}}}}; touch {here}/$1-$rank
        until [ $(ls {here} | wc -l) = 7 ]; do sleep 0.1; done; echo $(cat input) $PWD >$1-$rank.txt"""
    towline.write("input", "hello")
    queue = "queue\nuniverse = parallel\nmachine_count = 2\nqueue\nmpi_ranks = 4\nmpi_ranks_per_node = 2\nqueue"
    towline("run", towline.job(script, "arguments = $(Process)\ntransfer_input_files = input", queue), "--site", site())
    said = {path.stem: path.read_text().split() for path in towline.work.glob("*.txt")}
    assert {word for word, _ in said.values()} == {"hello"}
    node = {name: Path(folder).parent for name, (_, folder) in said.items()}
    assert node["1-0"] != node["1-1"]
    assert node["2-0"] == node["2-1"] != node["2-2"] == node["2-3"]


def test_one_ranks_death_ends_the_rest_and_a_lost_pilot_spends_no_retry(towline, site):
    pids = towline.work / "pids"
    script = f"""echo $TOWLINE_ATTEMPT ${{PMI_RANK-$OMPI_COMM_WORLD_RANK}} $$ >>{pids}
        until [ $(grep -c ^2 {pids}) = 2 ]; do sleep 0.1; done
        [ ${{PMI_RANK-$OMPI_COMM_WORLD_RANK}} = 0 ] && exec sleep 1000; exit 7"""
    job = towline.job(script, "mpi_ranks = 2\nmpi_ranks_per_node = 1")
    run = towline.start("run", job, "--site", site('idle_timeout = "1s"'))
    eventually(lambda: len(lines_of(pids)) == 2)
    process = next(int(line.split()[2]) for line in lines_of(pids) if line.split()[1] == "1")
    while b"--token-file" not in Path(f"/proc/{process}/cmdline").read_bytes():
        process = parent_of(process)
    os.kill(parent_of(process), signal.SIGKILL)  # the first with those options is the slot, and this its pilot
    assert run.wait() == 1
    assert [(task["attempts"], task["exit_code"]) for task in towline.json("tasks", 1)] == [(2, 7)]
    eventually(lambda: not any(is_alive(line.split()[2]) for line in lines_of(pids)))


@pytest.mark.parametrize(("launcher", "verdict"), [("srun-pmix", "failed"), ("srun-pmi2", "ok")])
def test_site_test_catches_a_launcher_that_gives_worlds_of_one(towline, site, launcher, verdict):
    mpicc = towline.write("bin/mpicc", '#!/bin/sh\nexec mpicc.mpich "$@"')
    settings = f'mpi = "{launcher}"\nsetup = "PATH={mpicc.parent}:$PATH"'
    report = towline.json("site", "test", site(settings), status=int(verdict == "failed"))
    assert (report["steps"][-1]["step"], report["steps"][-1]["verdict"]) == ("mpi", verdict)


@pytest.mark.thorough
def test_the_hdf5_example_runs_and_reading_everything_is_explained(towline, site):
    shutil.copytree(Path(__file__).parents[2] / "examples" / "hdf5", towline.work, dirs_exist_ok=True)
    subprocess.run(["./make_data.py"], cwd=towline.work, check=True)
    towline("site", "add", site())
    towline("submit", "slices.sub", "mpi_ranks_per_node=2", "--wait")
    assert len(towline.json("tasks", 1)[0]["rank_memory"]) == 4
    said = towline("submit", "everything.sub", "mpi_ranks_per_node=2", "--wait", status=1).stderr
    assert "every rank seems to read or hold the whole data set" in said.lower()
    towline("site", "remove", "sandbox")
    eventually(lambda: towline.json("site", "list") == [])


def test_a_world_that_exits_to_save_starts_again_with_the_state_of_every_node(towline, site):
    script = f"""rank=${{PMI_RANK-$OMPI_COMM_WORLD_RANK}}; [ $TOWLINE_ATTEMPT = 2 ] && {{ echo state*; exit; }}
        touch state$rank {towline.work}/saved$rank
        until [ -e {towline.work}/saved$((1 - rank)) ]; do sleep 0.1; done; exit 85"""
    settings = "mpi_ranks = 2\nmpi_ranks_per_node = 1\ncheckpoint_exit_code = 85\noutput = out"
    towline("run", towline.job(script, settings), "--site", site())
    assert lines_of(towline.work / "out") == ["state0 state1"] * 2
