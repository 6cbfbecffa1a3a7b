"""What the broker relies on, from every adapter."""

import os
import shutil
from pathlib import Path
from shlex import quote

import pytest

from support.batch import real, write_command
from towline_core.errors import InputError
from towline_core.site import Shape
from towline_sites import SiteError
from towline_wire.units import GB

pytestmark = [
    pytest.mark.parametrize("kind", [real("slurm"), "pbs", "torque", real("gridengine"), "lsf"]),
    pytest.mark.usefixtures("cluster"),
]

SMALL = Shape(2, 600)
AWKWARD = "a b 'c' \"d\" $(touch ran) `e` \\ é\r\n#PBS -h\n#$ -h\n#BSUB -H\n#SBATCH --hold"


@pytest.fixture
def held(cluster, stand_in):
    return lambda: stand_in.launch(Shape(1, 60, directives=(cluster.hold,)))


@pytest.fixture
def wrap(cluster, tmp_path, monkeypatch):
    """Puts shell lines in the place of a batch command, which they can call as `real`."""
    path = os.environ["PATH"]
    monkeypatch.setenv("PATH", f"{tmp_path}/wrappers:{path}")

    def install(name, lines):
        write_command(tmp_path / "wrappers", name, f'real() {{ {shutil.which(name, path=path)} "$@"; }}\n{lines}')

    return install


def test_a_pilot_gets_its_allocation_and_its_values_as_text_and_leaves_nothing(site, stand_in, tmp_path):
    shape = Shape(2, 600, memory=2 * GB, gpus=2)
    adapter = site(shape, setup=f"export FROM_SETUP={quote(AWKWARD)}", scratch=str(tmp_path / AWKWARD))
    adapter.check()
    launch = stand_in.launch(shape, args=["--odd", AWKWARD], token=AWKWARD)
    adapter.submit(launch)

    [pilot] = stand_in.read("started")
    stand_in.until(lambda: not adapter.poll())
    options = pilot["options"]
    assert [options[key] for key in ("--cpus", "--memory", "--gpus", "--odd")] == ["2", str(2 * GB), "2", AWKWARD]
    assert 0 < int(options["--walltime"]) <= 600
    assert (pilot["token"], pilot["env"]["FROM_SETUP"]) == (AWKWARD + "\n", AWKWARD)
    assert Path(options["--scratch"]).parent == tmp_path / AWKWARD
    assert adapter.output(launch.tag) == f"stand-in on {options['--host']}"
    adapter.forget(launch.tag)
    assert list((tmp_path / AWKWARD).iterdir()) == []
    assert [*tmp_path.rglob(f"{launch.tag}*"), *Path.home().glob(f"{launch.tag}*"), *tmp_path.rglob("ran")] == []


def test_cancel_lets_the_pilot_leave_and_clears_its_folder(site, stand_in, tmp_path):
    adapter = site(scratch=str(tmp_path / "scratch"))
    launch = stand_in.launch(SMALL, "stay")
    job_id = adapter.submit(launch)
    stand_in.read("started")
    stand_in.until(lambda: adapter.poll()[launch.tag].state == "running")
    adapter.cancel([job_id])
    stand_in.until(lambda: not adapter.poll())
    assert len(list(stand_in.reports.glob("*.evicted"))) == 1
    assert list((tmp_path / "scratch").iterdir()) == []


def test_neither_the_token_nor_the_brokers_own_job_reaches_commands_or_the_environment(
    site, cluster, wrap, stand_in, tmp_path, monkeypatch
):
    inherited = ("SLURM_JOB_ID", "SBATCH_QOS", "PBS_JOBID", "SGE_TASK_ID", "NSLOTS", "LSB_QUEUE", "PMI_RANK")
    for name in (*inherited, "TOWLINE_TOKEN"):
        monkeypatch.setenv(name, "inherited")
    wrap(cluster.submit, f'{{ echo "$@"; env; }} >>{tmp_path}/seen; real "$@"')
    site().submit(stand_in.launch(SMALL))
    [pilot] = stand_in.read("started")
    visible = f"{(tmp_path / 'seen').read_text()} {pilot['env']} {pilot['argv']}"
    assert pilot["token"] == "secret-token\n"
    assert "secret-token" not in visible
    assert "=inherited" not in visible and "inherited" not in pilot["env"].values()


def test_a_failing_setup_ends_the_job_and_shows_why(site, stand_in):
    adapter = site(setup="no-such-module load gcc")
    launch = stand_in.launch(SMALL)
    adapter.submit(launch)
    stand_in.until(lambda: not adapter.poll())
    assert "no-such-module: command not found" in adapter.output(launch.tag)
    assert list(stand_in.reports.iterdir()) == []


def test_held_jobs_are_listed_in_bulk_and_cancelled_behind_a_banner(site, cluster, held, wrap, tmp_path):
    for command in (cluster.submit, cluster.cancel, *cluster.queries):
        wrap(command, f'echo {command} >>{tmp_path}/calls; echo "Welcome <you> | {{ 2 }}"; echo Hi >&2; real "$@"')
    adapter = site()
    assert adapter.poll() == {}
    ids = {launch.tag: adapter.submit(launch) for launch in (held(), held(), held())}
    (tmp_path / "calls").unlink()
    listed = {tag: (job.id, job.state) for tag, job in adapter.poll().items()}
    assert listed == {tag: (job_id, "pending") for tag, job_id in ids.items()}
    assert (tmp_path / "calls").read_text().split() == list(cluster.queries)
    adapter.cancel([])
    adapter.cancel(["9999", *ids.values()])
    adapter.cancel(ids.values())
    assert adapter.poll() == {}


def test_a_submission_that_got_no_answer_is_found_by_its_tag(site, cluster, held, wrap):
    wrap(cluster.submit, 'real "$@" >/dev/null; kill -KILL $$')
    launch = held()
    with pytest.raises(SiteError) as raised:
        site().submit(launch)
    assert raised.value.uncertain
    assert list(site().poll()) == [launch.tag]


@pytest.mark.parametrize("damage", ["exit 1", "exit 0", 'real "$@" | head -c 45'])
def test_a_failed_or_partial_listing_is_never_an_empty_queue(site, cluster, held, wrap, damage):
    site().submit(held())
    wrap(cluster.queries[-1], damage)
    with pytest.raises(SiteError, match=cluster.queries[-1]):
        site().poll()


def test_a_failed_cancel_is_reported(site, cluster, wrap):
    wrap(cluster.cancel, "echo 'job 7: permission denied' >&2; exit 1")
    with pytest.raises(SiteError, match="permission denied"):
        site().cancel(["7"])


def test_an_unknown_queue_is_refused_for_certain_and_its_name_stays_text(site, stand_in, tmp_path):
    shape = Shape(1, 60, queue=f"nope$(touch {tmp_path}/ran)")
    with pytest.raises(InputError, match="shape 2 of site lab"):
        site(SMALL, shape).check()
    with pytest.raises(SiteError) as raised:
        site().submit(stand_in.launch(shape))
    assert not raised.value.uncertain
    assert (site().poll(), (tmp_path / "ran").exists()) == ({}, False)


def test_a_directive_cannot_rename_the_job(site, kind):
    directive = "-J mine" if kind in ("slurm", "lsf") else "-N mine"
    with pytest.raises(InputError, match="would change how Towline runs the job"):
        site(Shape(1, 60, directives=(directive,))).check()


def test_several_nodes_are_refused_where_they_cannot_be_served(site, kind):
    adapter = site(Shape(1, 60, nodes=2))
    if kind == "slurm":
        adapter.check()
    else:
        with pytest.raises(InputError, match="only for allocations of one node"):
            adapter.check()


def test_nodes_on_this_machine_are_reached_over_loopback(site):
    assert site().route() == "127.0.0.1"
