"""Through pilots in a real Slurm, bare, in Apptainer and under MPI."""

import getpass
import os
import shutil
import signal
import subprocess

import pytest

from support.commands import eventually, lines_of, parent_of
from support.ssh import free_port
from support.sweep import check_sweep, write_site, write_sweep

pytestmark = pytest.mark.components


@pytest.fixture(autouse=True)
def on_the_cluster(towline, slurm):
    towline.env |= slurm.env
    yield
    slurm.run("scancel", "--me")
    eventually(lambda: slurm.jobs() == [])


def test_a_sweep_of_200_tasks_under_python_3_9(towline, slurm):
    site = write_site(towline, f'python = "{shutil.which("python3.9")}"')
    assert towline.json("run", write_sweep(towline), "--site", site)["states"] == {"done": 200}
    assert slurm.jobs() == []
    check_sweep(towline)
    assert {task["site"] for task in towline.json("tasks", 1)} == {"sandbox"}
    assert towline.json("site", "list") == []


def test_files_under_shared_paths_never_reach_the_broker(towline):
    data = os.urandom(100_000)
    (towline.work / "input").write_bytes(data)
    job = towline.job("cat input input | tee twice", "transfer_input_files = input\noutput = out")
    towline("site", "add", write_site(towline, f'shared_paths = ["{towline.work}"]'))
    towline("submit", job, "--wait")
    assert (towline.work / "twice").read_bytes() == (towline.work / "out").read_bytes() == 2 * data
    assert [path for path in towline.home.glob("broker/blobs/**/*") if path.is_file()] == []


@pytest.mark.thorough
def test_the_same_sweep_inside_a_sif(towline, slurm, busybox_sif):
    towline("run", write_sweep(towline, settings=f"container_image = {busybox_sif}"), "--site", write_site(towline))
    assert slurm.jobs() == []
    check_sweep(towline, image="busybox")


@pytest.mark.parametrize("image", ["busybox_folder", "registry_image"])
def test_other_kinds_of_image_with_unevaluated_values(towline, request, image):
    settings = f"container_image = {request.getfixturevalue(image)}\nenvironment = \"V='a$(DOLLAR)(echo X)b `id`'\""
    job = write_sweep(towline, 4, settings, extra='printf %s "$V" >value')
    towline("run", job, "--site", write_site(towline))
    check_sweep(towline, 4, "busybox")
    assert (towline.work / "value").read_text() == "a$(echo X)b `id`"


@pytest.mark.parametrize("where", ["mpi_program", "openmpi_program", "mpi_sif"])
def test_four_ranks_form_one_world(towline, slurm, request, where):
    built = request.getfixturevalue(where)
    program = (
        f"container_image = {built}\nexecutable = /usr/bin/world" if where == "mpi_sif" else f"executable = {built}"
    )
    towline.write("mpi.sub", f"{program}\narguments = 4\nmpi_ranks = 4\noutput = out$(Process)\nqueue 3\n")
    towline("run", "mpi.sub", "--site", write_site(towline))
    assert slurm.jobs() == []
    assert [lines_of(towline.work / f"out{index}") for index in range(3)] == [["world=4 sum=10"]] * 3


@pytest.mark.thorough
def test_kill_of_the_broker_then_of_a_pilot_then_ctrl_c(towline, slurm):
    started, gate = towline.work / "started", towline.work / "gate"
    extra = f"echo $1 $$ >>{started}; while [ $1 -ge 100 ] && [ ! -e {gate} ]; do sleep 0.1; done"
    command = ("run", write_sweep(towline, settings="log = job.log", extra=extra), "--site", write_site(towline))

    def blocked():
        return [int(line.split()[1]) for line in lines_of(started) if int(line.split()[0]) >= 100]

    run = towline.start(*command)
    eventually(blocked)
    os.kill(towline.broker["pid"], signal.SIGKILL)
    eventually(
        lambda: len(blocked()) == 8 and towline.json("status", 1)["states"].get("done") == len(lines_of(started)) - 8
    )
    os.kill(parent_of(parent_of(blocked()[0])), signal.SIGKILL)
    eventually(lambda: len(blocked()) == 12)
    run.send_signal(signal.SIGINT)
    assert run.wait() == 130
    assert slurm.jobs() == []
    gate.touch()
    assert towline.json(*command)["bundle"] == 1
    assert slurm.jobs() == []
    check_sweep(towline)
    assert len(lines_of(started)) == 212
    assert sum(line.startswith("005") for line in lines_of(towline.work / "job.log")) == 200


def test_a_registered_site_serves_submitted_work_and_its_pilots_leave_when_idle(towline, slurm):
    towline.start_broker()
    towline("site", "add", write_site(towline, 'idle_timeout = "2s"\nsetup = "export FROM_SETUP=yes"'))
    assert slurm.jobs() == []
    towline(
        "submit",
        write_sweep(towline, 10, extra='[ "$FROM_SETUP" = yes ] && [ -z "$SLURM_JOB_ID" ] || exit 1'),
        "--wait",
    )
    check_sweep(towline, 10)
    eventually(lambda: slurm.jobs() == [] and towline.json("site", "list")[0]["allocations"] == {})
    assert towline.json("site", "list")[0]["last_error"] is None


def test_pilots_reach_a_personal_broker_over_tls(towline):
    site = write_site(towline, f'broker_url = "https://localhost:{free_port()}"')
    towline("run", write_sweep(towline, 4), "--site", site)
    check_sweep(towline, 4)


def test_a_task_that_outgrows_every_shape_is_held_and_not_looped(towline, slurm):
    error = towline("run", towline.job("sleep 500"), "--site", write_site(towline, walltime="10s"), status=1).stderr
    assert "1 task held (1.0): outgrew every shape" in error
    # A first attempt that starts late in its pilot's life earns a second.
    assert (towline.json("tasks", 1)[0]["attempts"] <= 2, slurm.jobs()) == (True, [])


def test_a_failing_setup_is_quoted_and_ends_the_run(towline, slurm):
    site = write_site(towline, 'setup = "module load nothing"')
    error = towline("run", towline.job("true", queue="queue 50"), "--site", site, status=1).stderr
    assert "module: command not found" in error.rpartition("50 tasks queued")[2]
    assert slurm.jobs() == []


def test_what_the_cluster_could_never_grant_is_refused_before_anything_is_queued(towline, slurm):
    error = towline("run", towline.job("true"), "--site", write_site(towline, cpus=64), status=2).stderr
    assert error.startswith("error: slurm.toml: ")
    error = towline("run", towline.job("true", "request_cpus = 6"), "--site", write_site(towline), status=2).stderr
    assert "job.sub:2:16: nothing can run 1 task: asks 6 CPUs; the largest shape has 4 CPUs" in error
    assert (towline.json("status"), slurm.jobs()) == ([], [])


def test_a_script_that_outlives_its_killed_command_does_not_count_as_done(towline, slurm):
    started = towline.work / "started"
    script = (
        f"[ $TOWLINE_ATTEMPT = 3 ] && echo whole >result$TOWLINE_TASK && exit; (echo >>{started}; exec sleep 500); true"
    )
    run = towline.start("run", towline.job(script, queue="queue 2"), "--site", write_site(towline, cpus=2))
    for attempt in (1, 2):
        eventually(lambda: len(lines_of(started)) == 2 * attempt or run.poll() is not None)  # noqa: B023
        with pytest.raises(subprocess.TimeoutExpired):
            run.wait(8)  # a longer task's result is doubted for longer, which a loaded machine needs
        slurm.run("scancel", "--me")
    assert run.wait() == 0
    assert [lines_of(towline.work / f"result{index}") for index in range(2)] == [["whole"]] * 2


def test_a_checkpointing_task_survives_preemption_and_resumes_from_its_state(towline, slurm):
    started = towline.work / "started"
    script = f"""n=$(cat state 2>/dev/null || echo 0); echo "attempt $TOWLINE_ATTEMPT from $n"; [ $n = 0 ] || exit 0
        trap 'trap "" TERM; head -c 2000000 /dev/urandom >bulk; echo 7 >state; exit 85' TERM
        echo >{started}; for _ in 1 2 3; do sleep 500 & wait; done"""  # Slurm may signal the sleep first
    job = towline.job(script, "checkpoint_exit_code = 85\noutput = out\nmax_retries = 0")
    run = towline.start("run", job, "--site", write_site(towline))
    eventually(lambda: lines_of(started))
    slurm.run("sbatch", "--partition=short", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")
    assert run.wait() == 0, run.log.read_text()
    assert lines_of(towline.work / "out") == ["attempt 1 from 0", "attempt 2 from 7"]
    assert (towline.work / "bulk").stat().st_size == 2_000_000
    first, second = towline.json("attempts", 1)["attempts"]
    assert (first["outcome"], second["outcome"]) == ("evicted", "exited")
    (place,) = first["places"]
    assert (place["site"], place["account"]) == ("sandbox", getpass.getuser())
    assert f"preempted JobId={place['job_id']} " in (slurm.folder / "log" / "slurmctld.log").read_text()
