"""What the broker relies on, from every adapter."""

from pathlib import Path
from shlex import quote

import pytest

from support.benches import BENCHES
from towline_core.errors import InputError
from towline_core.site import Shape
from towline_sites import SiteError
from towline_wire.units import GB

pytestmark = pytest.mark.parametrize("bench_name", BENCHES)

SMALL = Shape(1, 600)
ONE_LINE = "a b 'c' \"d\" $(touch ran) $$ $(HOME) `e` \\ #"
AWKWARD = f"{ONE_LINE} é\r\n#PBS -h\n#$ -h\n#BSUB -H\n#SBATCH --hold\nTOWLINE_JOB\n}}"


@pytest.fixture
def kind(bench_name):
    return bench_name.removesuffix("-over-ssh")


@pytest.fixture
def stand_in(served):
    return served


@pytest.fixture
def site(site, bench):
    """Each call gives a new adapter, as a restart of the broker does."""
    return lambda *shapes, **keys: site(*shapes or [SMALL], **bench.keys, **keys)


@pytest.fixture
def lasting(bench, stand_in):
    return lambda: stand_in.launch(bench.lasting, "stay")


def listed(adapter):
    return {tag: (job.id, job.state) for tag, job in adapter.poll().items()}


def test_a_pilot_gets_its_allocation_and_its_values_as_text_and_leaves_nothing(
    site, bench, stand_in, open_folder, tmp_path
):
    shape, scratch = Shape(2, 600, memory=2 * GB, gpus=2, options=bench.gpu_options), open_folder / AWKWARD
    adapter = site(shape, setup=f"export FROM_SETUP={quote(AWKWARD)}", scratch=str(scratch))
    adapter.check()
    launch = stand_in.launch(shape, args=["--odd", AWKWARD], token=ONE_LINE)
    adapter.submit(launch)

    [pilot] = stand_in.read("started")
    stand_in.until(lambda: not adapter.poll())
    options = pilot["options"]
    assert [options[key] for key in ("--cpus", "--memory", "--gpus", "--odd")] == ["2", str(2 * GB), "2", AWKWARD]
    assert pilot["argv"][1 : 1 + len(launch.pilot_args)] == launch.pilot_args
    assert 0 < int(options["--walltime"]) <= 600
    assert (pilot["token"], pilot["env"]["FROM_SETUP"]) == (ONE_LINE + "\n", AWKWARD)
    assert Path(options["--scratch"]).parent == scratch
    assert adapter.output(launch.tag).startswith(f"stand-in on {options['--host']}") == bench.keeps_all_output
    adapter.forget(launch.tag)
    assert list(scratch.iterdir()) == []
    assert [*tmp_path.rglob(f"{launch.tag}*"), *Path.home().glob(f"{launch.tag}*"), *tmp_path.rglob("ran")] == []


def test_after_a_restart_cancel_lets_the_pilot_leave_and_clears_its_folder(site, stand_in, open_folder):
    launch = stand_in.launch(SMALL, "stay")
    job_id = site(scratch=str(open_folder / "scratch")).submit(launch)
    stand_in.read("started")
    adapter = site()
    stand_in.until(lambda: listed(adapter) == {launch.tag: (job_id, "running")})
    adapter.cancel([job_id])
    stand_in.until(lambda: not adapter.poll())
    assert len(stand_in.read("evicted")) == 1
    stand_in.until(lambda: not any((open_folder / "scratch").iterdir()))


def test_neither_the_token_nor_the_brokers_own_job_shows_in_requests_arguments_or_the_environment(
    site, bench, stand_in, monkeypatch
):
    inherited = ("SLURM_JOB_ID", "SBATCH_QOS", "PBS_JOBID", "SGE_TASK_ID", "NSLOTS", "LSB_QUEUE", "PMI_RANK")
    for name in (*inherited, "TOWLINE_TOKEN"):
        monkeypatch.setenv(name, "inherited")
    bench.watch()
    site().submit(stand_in.launch(SMALL, "stay"))
    [pilot] = stand_in.read("started")
    script = [Path(f"/proc/{pilot['parent']}/{name}").read_bytes() for name in ("cmdline", "environ")]
    visible = f"{bench.exposed()} {pilot['env']} {pilot['argv']} {script}"
    assert pilot["token"] == "secret-token\n"
    assert "secret-token" not in visible
    assert "=inherited" not in visible and "inherited" not in pilot["env"].values()


def test_a_failing_setup_ends_the_job_and_shows_why(site, stand_in):
    adapter = site(setup="no-such-module load gcc")
    launch = stand_in.launch(SMALL)
    adapter.submit(launch)
    stand_in.until(lambda: not adapter.poll())
    assert "no-such-module: command not found" in site().output(launch.tag)
    assert list(stand_in.reports.iterdir()) == []


def test_s7_jobs_are_listed_in_bulk_and_cancelled_behind_any_banner(site, bench, lasting, stand_in):
    bench.watch()
    adapter = site()
    assert adapter.poll() == {}
    ids = {launch.tag: adapter.submit(launch) for launch in (lasting(), lasting(), lasting())}

    def takes_one_round_of_queries():
        earlier = len(bench.calls())
        assert listed(adapter) == {tag: (job_id, bench.lasting_state) for tag, job_id in ids.items()}
        return bench.calls()[earlier:] == list(bench.queries)

    stand_in.until(takes_one_round_of_queries)  # Kubernetes is also asked why a new Job has no pod
    adapter.cancel([])
    adapter.cancel(["9999", *ids.values()])
    adapter.cancel(ids.values())
    stand_in.until(lambda: not adapter.poll())


def test_s4_a_submission_that_got_no_answer_is_found_by_its_tag(site, bench, lasting):
    bench.lose_the_answer_to_submit()
    launch = lasting()
    with pytest.raises(SiteError) as raised:
        site().submit(launch)
    assert raised.value.uncertain
    assert list(site().poll()) == [launch.tag]


def test_s7_a_failed_or_partial_listing_is_never_an_empty_queue(site, bench, lasting):
    launch = lasting()
    site().submit(launch)
    for how in ("failed", "blank", "cut"):
        bench.damage_listings(how)
        with pytest.raises(SiteError):
            site().poll()
    bench.mend()
    assert list(site().poll()) == [launch.tag]


def test_a_failed_cancel_is_reported(site, bench, lasting):
    adapter = site()
    job_id = adapter.submit(lasting())
    bench.refuse_cancel(job_id, "permission denied")
    with pytest.raises(SiteError, match="permission denied"):
        adapter.cancel([job_id])


def test_several_nodes_are_refused_where_they_cannot_be_served(site, kind):
    adapter = site(SMALL, Shape(1, 60, nodes=2))
    if kind in ("slurm", "pbs", "torque"):
        adapter.check()
    else:
        with pytest.raises(InputError, match=r"shape 2 of site lab .* only for allocations of one node"):
            adapter.check()


def test_nodes_on_this_machine_are_reached_over_loopback_unless_ssh_is_between(site, bench):
    assert site().route() == bench.route
