"""The adapter and its batch script in a real Slurm."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.slurm import slurm_cluster
from towline_core.errors import InputError
from towline_core.site import Shape, SiteSpec
from towline_sites import SiteError, open_adapter
from towline_sites.script import batch_script
from towline_sites.slurm.options import dialect, sbatch_options
from towline_wire.units import GB, MB

pytestmark = pytest.mark.components

SMALL = Shape(cpus=2, walltime=90)
AWKWARD = "a b 'c' \"d\" $(touch /dev/null/x) `e` \\ %j\n#SBATCH --hold"


@pytest.fixture
def site(slurm, monkeypatch, tmp_path, stand_in):
    monkeypatch.setenv("SLURM_CONF", slurm.env["SLURM_CONF"])

    def adapter(*shapes, **keys):
        return open_adapter(SiteSpec("lab", "slurm", shapes or (SMALL,), **keys), tmp_path / "logs %j")

    yield adapter
    slurm.run("scancel", f"--user={os.getuid()}")
    stand_in.until(lambda: not slurm.jobs())


@contextmanager
def changed(slurm, what, change, undo):
    slurm.run("scontrol", "update", what, *change.split())
    try:
        yield
    finally:
        slurm.run("scontrol", "update", what, undo)


def test_a_pilot_runs_with_what_the_shape_asked_for(site, slurm, stand_in, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    shape = Shape(3, 90, memory=GB, gpus=1, queue="short", directives=(f"--comment {AWKWARD}",))
    adapter = site(setup="export FROM_SETUP=yes", scratch=f"{tmp_path}/scratch/$SLURM_JOB_ID")
    launch = stand_in.launch(shape)
    job_id = adapter.submit(launch)

    [pilot] = stand_in.read("started")
    stand_in.until(lambda: not adapter.poll())
    options = pilot["options"]
    assert [options[key] for key in ("--cpus", "--memory", "--gpus")] == ["3", str(GB), "1"]
    assert options["--host"] in ("n1", "n2")
    assert Path(options["--scratch"]).parent == tmp_path / "scratch" / job_id
    assert (pilot["token"], pilot["env"]["FROM_SETUP"]) == ("secret-token\n", "yes")
    job = slurm.run("scontrol", "show", "job", job_id)
    for fact in ("Requeue=0", "TimeLimit=00:02:00", "Partition=short", "NumCPUs=3", "JobState=COMPLETED", AWKWARD):
        assert fact in job
    assert pilot["env"]["CUDA_VISIBLE_DEVICES"] == "0"
    assert adapter.output(launch.tag) == f"stand-in on {options['--host']}"
    adapter.forget(launch.tag)
    assert adapter.output(launch.tag) == ""
    assert [path for path in tmp_path.rglob("*") if path.is_file() and path.parent.name != "reports"] == []


def test_inherited_variables_neither_alter_nor_reach_an_allocation(site, stand_in, monkeypatch):
    inherited = {
        "SBATCH_PARTITION": "nowhere",
        "SBATCH_ARRAY_INX": "1-5",
        "SLURM_MEM_PER_NODE": "7",
        "SLURM_CLUSTERS": "elsewhere",
        "SQUEUE_STATES": "FAILED",
        "SCANCEL_PARTITION": "short",
        "SINFO_PARTITION": "nowhere",
        "SRUN_CPUS_PER_TASK": "64",
        "PMI_RANK": "3",
        "PBS_JOBID": "1.pbs",
        "TOWLINE_TOKEN": "admin",
    }
    for name, value in {**inherited, "SBATCH_ACCOUNT": "physics", "ORDINARY": AWKWARD}.items():
        monkeypatch.setenv(name, value)
    adapter = site()
    adapter.check()
    launch = stand_in.launch(SMALL, "stay")
    job_id = adapter.submit(launch)

    [pilot] = stand_in.read("started")
    assert not {*inherited, "SBATCH_ACCOUNT"} & set(pilot["env"])
    assert (pilot["env"]["ORDINARY"], pilot["env"]["SLURM_JOB_ACCOUNT"]) == (AWKWARD, "physics")
    assert pilot["options"]["--memory"] == str(2 * 1000 * MB)
    assert adapter.poll()[launch.tag].state == "running"
    adapter.cancel([job_id])
    stand_in.read("evicted")


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("ending", ["cancel", "signal the script", "preempt"])
def test_every_pilot_gets_term_and_time_to_leave(site, slurm, stand_in, tmp_path, nodes, ending):
    adapter = site(scratch=str(tmp_path / "scratch"), setup='export SET_UP_ON="$SLURMD_NODENAME"')
    job_id = adapter.submit(stand_in.launch(Shape(2, 600, nodes=nodes), "stay", token=AWKWARD))
    pilots = stand_in.read("started", nodes)
    assert [pilot["env"]["SET_UP_ON"] for pilot in pilots] == [pilot["options"]["--host"] for pilot in pilots]
    assert {pilot["token"] for pilot in pilots} == {AWKWARD + "\n"}
    assert {pilot["options"]["--memory"] for pilot in pilots} == {str(2 * 1000 * MB)}

    if ending == "cancel":
        adapter.cancel([job_id])
    elif ending == "preempt":
        slurm.run("sbatch", "--partition=short", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")
    else:
        slurm.run("scancel", "--batch", "--signal=TERM", job_id)
    stand_in.until(lambda: not adapter.poll())
    assert len(list(stand_in.reports.glob("*.evicted"))) == nodes
    assert list((tmp_path / "scratch").iterdir()) == []


def test_a_job_runs_on_nodes_that_see_neither_the_logs_nor_the_home(site, slurm, stand_in, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "elsewhere"))
    adapter = site()
    launch = stand_in.launch(Shape(1, 60, directives=("--hold",)))
    job_id = adapter.submit(launch)
    shutil.rmtree(tmp_path / "logs %j")
    slurm.run("scontrol", "release", job_id)
    assert stand_in.read("started")
    assert adapter.output(launch.tag) == ""


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_failing_setup_ends_the_job_and_shows_why(site, stand_in, nodes):
    adapter = site(setup="no-such-module load gcc\necho went on")
    launch = stand_in.launch(Shape(1, 60, nodes=nodes))
    adapter.submit(launch)
    stand_in.until(lambda: not adapter.poll())
    assert "no-such-module: command not found" in adapter.output(launch.tag)
    assert "went on" not in adapter.output(launch.tag)
    assert list(stand_in.reports.iterdir()) == []


def test_poll_lists_only_our_jobs_and_cancel_ignores_ended_ones(site, slurm, stand_in):
    adapter = site()
    assert adapter.poll() == {}
    slurm.run("sbatch", "--hold", "--job-name=mine|\ntowline-x", "--wrap=true")
    launch = stand_in.launch(Shape(1, 60, queue="short", directives=("--begin=now+1hour",)))
    job_id = adapter.submit(launch)
    with changed(slurm, "PartitionName=short", "Hidden=YES", "Hidden=NO"):
        [(tag, job)] = adapter.poll().items()
    assert (tag, job.id, job.state, job.reason) == (launch.tag, job_id, "pending", "BeginTime")
    adapter.cancel([])
    adapter.cancel(["999999", job_id])
    adapter.cancel([job_id])
    assert adapter.poll() == {}
    assert slurm.jobs() == ["mine|", "towline-x"]


def test_a_refused_submit_is_certain_and_keeps_slurms_words(site, stand_in):
    with pytest.raises(SiteError, match="Invalid partition name") as raised:
        site().submit(stand_in.launch(Shape(1, 60, queue="nope")))
    assert not raised.value.uncertain


@pytest.mark.parametrize(
    ("shape", "cause", "fix"),
    [
        (Shape(64, 60), "nodes in batch have at most 4 CPUs", "Lower cpus"),
        (Shape(1, 121, queue="short"), "jobs in short may run for at most 2m", "Lower walltime"),
        (Shape(1, 60, memory=8 * GB), "at most 8000 MB", "Lower memory"),
        (Shape(1, 60, gpus=3), "at most 2 GPUs", "Lower gpus"),
        (Shape(1, 60, nodes=3), "2 of the nodes in batch", "Lower nodes"),
        (Shape(1, 60, queue="shrot"), "no partition 'shrot'", "Did you mean short?"),
        (Shape(1, 60, constraint="avx9"), "Invalid feature", "constraint"),
        (Shape(1, 60, reservation="r9"), "reservation is invalid", "reservation"),
        (Shape(1, 60, directives=("--exclusiv3",)), "unrecognized option", "directives"),
        (Shape(1, 60, directives=("-t 5",)), "-t5", "walltime"),
        (Shape(1, 60, directives=("--mincpus=9",)), "configuration is not available", "Change the shape"),
    ],
)
def test_check_refuses_a_shape_that_could_never_run(site, shape, cause, fix):
    with pytest.raises(InputError) as raised:
        site(SMALL, shape).check()
    assert f"shape 2 of site lab ({shape.describe()})" in raised.value.cause
    assert cause in raised.value.cause
    assert fix in raised.value.fix


def test_check_accepts_the_limits_themselves_and_submits_nothing(site, slurm):
    site(Shape(4, 120, 8000 * MB, gpus=2, nodes=2, queue="short"), Shape(1, 86400, queue="short,batch")).check()
    assert slurm.jobs() == []


@pytest.mark.parametrize(
    ("what", "change", "undo"),
    [
        ("PartitionName=batch", "State=DOWN", "State=UP"),
        ("PartitionName=batch", "State=DRAIN", "State=UP"),
        ("PartitionName=batch", "State=INACTIVE", "State=UP"),
        ("NodeName=n[1-2]", "State=DRAIN Reason=repairs", "State=RESUME"),
    ],
)
def test_check_tells_an_outage_from_a_wrong_shape(site, slurm, what, change, undo):
    with changed(slurm, what, change, undo):
        site().check()
        with pytest.raises(InputError, match="at most 4 CPUs"):
            site(Shape(5, 60)).check()


def test_nodes_on_this_machine_are_reached_over_loopback(site):
    assert site().route() == "127.0.0.1"


def test_an_ordinary_users_job_clears_even_read_only_folders(stand_in):
    user = "nobody" if os.getuid() == 0 else None
    with slurm_cluster(user) as cluster:
        stand_in.reports = cluster.folder / "reports"
        cluster.run("mkdir", str(stand_in.reports))
        launch = stand_in.launch(SMALL)
        spec = SiteSpec("lab", "slurm", (SMALL,), scratch=str(cluster.folder / "scratch"), python="python3.9")
        script = cluster.folder / "script"
        script.write_text(batch_script(spec, launch, dialect(SMALL), cluster.folder / "job.log"))
        cluster.run("sbatch", *sbatch_options(SMALL, launch.tag, "/"), str(script))
        stand_in.until(lambda: not cluster.jobs())
        assert (cluster.folder / "job.log").read_text().startswith("stand-in on n")
        assert list((cluster.folder / "scratch").iterdir()) == []
