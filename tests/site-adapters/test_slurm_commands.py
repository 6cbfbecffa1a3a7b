"""The adapter against commands that hang, fail and garble, and clusters unlike the sandbox."""

import pytest

from towline_core.errors import InputError
from towline_core.site import Shape, SiteSpec
from towline_sites import Job, SiteError
from towline_sites.slurm import SlurmAdapter
from towline_sites.slurm.options import check_directives, sbatch_options
from towline_wire import route

SHAPE = Shape(1, 60)
NO_JOBS = ("JOBID", "STATE", "NAME", "REASON")
NO_NODES = ("PARTITION", *"LSNCMGT")


def table(*rows):
    return "".join("\x1f".join(row) + "\x1e\n" for row in rows)


@pytest.fixture
def site(tmp_path, fake):
    return lambda shape=SHAPE, **options: SlurmAdapter(SiteSpec("lab", "slurm", (shape,)), tmp_path / "logs", **options)


def test_poll_survives_banners_long_ids_and_odd_states(fake, site):
    jobs = table(
        NO_JOBS,
        ("12345678901234", "PENDING", "towline-a", "ReqNodeNotAvail, UnavailableNodes:n[1,3]"),
        ("7", "RUNNING", "towline-b", "None"),
        ("8", "COMPLETING", "towline-c", "None"),
        ("9", "SOMETHING_NEW", "towline-d", "None"),
        ("10_[1-9]", "PENDING", "other|job\ntowline-e", "Priority"),
    )
    fake("squeue", "Welcome | 1 2 3\n\n" + jobs, "warning: slow")
    assert site().poll() == {
        "towline-a": Job("12345678901234", "pending", "ReqNodeNotAvail, UnavailableNodes:n[1,3]"),
        "towline-b": Job("7", "running"),
        "towline-c": Job("8", "ending"),
        "towline-d": Job("9", "unknown", "SOMETHING_NEW"),
    }


@pytest.mark.parametrize(
    ("stdout", "then"),
    [
        ("", "exit 0"),
        ("Maintenance today\n", "exit 0"),
        (table(NO_JOBS) + "7\x1fRUNN", "exit 0"),
        (table(NO_JOBS, ("7", "RUNNING")), "exit 0"),
        (table(NO_JOBS, ("junk", "RUNNING", "towline-a", "None")), "exit 0"),
        (table(("7", "RUNNING", "towline-a", "None")), "exit 0"),
        (table(NO_JOBS), "exit 1"),
    ],
)
def test_a_failed_or_partial_listing_is_never_an_empty_queue(fake, site, stdout, then):
    fake("squeue", stdout, then=then)
    with pytest.raises(SiteError, match="squeue"):
        site().poll()


@pytest.mark.parametrize("stdout", ["42\n", "42;west\n", "Welcome\n2024 usage: 7\n42\n", "Submitted batch job 42\n"])
def test_submit_finds_the_job_id(fake, site, stand_in, stdout):
    fake("sbatch", stdout)
    assert site().submit(stand_in.launch(SHAPE)) == "42"


@pytest.mark.parametrize(
    ("stderr", "then", "uncertain"),
    [
        ("Batch job submission failed: Socket timed out on send/recv operation", "exit 1", True),
        ("Batch job submission failed: Zero Bytes were transmitted or received", "exit 1", True),
        ("Unable to contact slurm controller (receive failure)", "exit 1", True),
        ("", "kill -9 $$", True),
        ("", "exit 0", True),
        ("Batch job submission failed: Invalid account or account/partition combination specified", "exit 1", False),
    ],
)
def test_a_failed_submit_says_whether_it_may_have_happened(fake, site, stand_in, stderr, then, uncertain):
    fake("sbatch", stderr=stderr, then=then)
    with pytest.raises(SiteError) as raised:
        site().submit(stand_in.launch(SHAPE))
    assert raised.value.uncertain is uncertain
    assert stderr in raised.value.cause


def test_a_hung_submit_is_given_up_as_uncertain(fake, site, stand_in):
    fake("sbatch", then="sleep 1000 & wait")
    with pytest.raises(SiteError, match="sbatch did not answer") as raised:
        site(timeout=0.2).submit(stand_in.launch(SHAPE))
    assert raised.value.uncertain


def test_a_machine_without_slurm_is_told_where_to_run(site):
    with pytest.raises(SiteError, match=r"cannot run squeue.*\n.*login node"):
        site().check()
    assert site().route() is None


def test_cancel_fails_only_for_jobs_that_may_still_be_there(fake, site):
    fake("scancel", stderr="scancel: error: Kill job error on job id 7: Invalid job id specified", then="exit 1")
    site().cancel(["7"])
    fake("scancel", stderr="scancel: error: Kill job error on job id 7: Access/permission denied", then="exit 1")
    with pytest.raises(SiteError, match="permission denied"):
        site().cancel(["7"])


def test_output_is_a_bounded_tail(site, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "towline-a.log").write_bytes(b"\xff" * 1_000_000 + b"the end\n")
    output = site().output("towline-a")
    assert output.startswith("[...]") and output.endswith("the end") and len(output) < 5000


@pytest.fixture
def busy_cluster(fake):
    """Its large nodes are down, so it refuses all that only they could hold."""
    fake("squeue", table(NO_JOBS))
    fake("scancel")
    fake("sbatch", stderr="allocation failure: Requested node configuration is not available", then="exit 1")
    gpus = "gpu:a100:2(S:0,1),gpu:v100:2(S:0),mps:400"
    groups = table(
        NO_NODES,
        ("cpu*", "1-12:00:00", "1-infinite", "500", "64", "256000", "(null)", "alloc"),
        ("gpu", "4:00:00", "1-2", "3", "32", "512000", gpus, "down*"),
        ("gpu", "4:00:00", "1-2", "9", "48", "64000", "gpu:1", "mix"),
        ("wide", "infinite", "16-1K", "2000", "64", "256000", "(null)", "drain"),
    )
    fake("sinfo", groups)


@pytest.mark.parametrize(
    ("shape", "refusal"),
    [
        (Shape(32, 4 * 3600, gpus=4, nodes=2, queue="gpu"), None),
        (Shape(1, 5 * 3600, gpus=4, queue="gpu", qos="long"), None),
        (Shape(1, 60, nodes=1024, queue="wide"), None),
        (Shape(1, 37 * 3600), "at most 1d12h"),
        (Shape(1, 60, gpus=5, queue="gpu"), "at most 4 GPUs"),
        (Shape(48, 60, gpus=4, queue="gpu"), "0 of the nodes in gpu"),
        (Shape(1, 60, nodes=3, queue="gpu"), "at most 2 nodes"),
        (Shape(1, 60, queue="wide"), "at least 16 nodes"),
    ],
)
def test_check_reads_a_mixed_clusters_limits(busy_cluster, site, shape, refusal):
    if refusal:
        with pytest.raises(InputError, match=refusal):
            site(shape).check()
    else:
        site(shape).check()


def test_check_does_not_blame_the_shape_for_a_lost_controller(busy_cluster, fake, site):
    fake("sbatch", stderr="allocation failure: Unable to contact slurm controller (connect failure)", then="exit 1")
    with pytest.raises(SiteError, match="Unable to contact"):
        site().check()


@pytest.mark.parametrize(
    ("directives", "last_request"),
    [
        ((), "--gres=gpu:2"),
        (("--gres gpu:a100:2",), "--gres=gpu:a100:2"),
        (("--gres=lscratch:10",), "--gres=lscratch:10,gpu:2"),
        (("--gpus-per-node=h100:2",), "--gpus-per-node=h100:2"),
    ],
)
def test_directives_can_refine_the_request_for_gpus(directives, last_request):
    assert sbatch_options(Shape(1, 60, gpus=2, directives=directives), "towline-a", "/")[-1] == last_request


@pytest.mark.parametrize("directive", ["--job-name=x", "--job=x", "-J x", "--array 1-5", "--requeue", "--mem=4G"])
def test_directives_cannot_take_over_the_job(directive):
    check_directives(Shape(1, 60, directives=("--mem-per-cpu=1G", "--nodelist=n1", "-w n1", "--exclusive")))
    with pytest.raises(InputError, match="directive"):
        check_directives(Shape(1, 60, directives=(directive,)))


@pytest.mark.parametrize(
    ("queue", "address"),
    [(None, "192.0.2.1"), ("gpu", "198.51.100.1"), ("here", "127.0.0.1"), ("lost", None)],
)
def test_route_follows_the_shapes_nodes(fake, site, monkeypatch, queue, address):
    routes = {"head": ("192.0.2.1", "192.0.2.1"), "c1": ("192.0.2.1", "192.0.2.7"), "g1": ("198.51.100.1", "g1")}
    monkeypatch.setattr(route, "_route_to", routes.get)
    nodes = [("gpu", "g1"), ("cpu*", "head"), ("cpu*", "c1"), ("here", "head"), ("lost", "head"), ("lost", "unknown")]
    fake("sinfo", table(("PARTITION", "NODE_ADDR"), *nodes))
    assert site(Shape(1, 60, queue=queue)).route() == address
