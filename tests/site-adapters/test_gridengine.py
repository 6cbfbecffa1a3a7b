"""What is particular to Grid Engine: in a real cell, and in cells that are set up differently."""

import re
import subprocess

import pytest

from towline_core.errors import InputError
from towline_core.site import Shape
from towline_sites import Job, SiteError
from towline_sites.gridengine.options import parse_consumables, qsub_options
from towline_wire.units import GB


@pytest.fixture
def kind():
    return "gridengine"


@pytest.mark.components
def test_the_job_is_what_the_shape_asked_for(cluster, site, stand_in):
    shape = Shape(
        2, 90, 2 * GB, 2, queue="short.q", account="lab", constraint="arch=lx-*", directives=("-h", "-ac a=b c")
    )
    job_id = site().submit(stand_in.launch(shape))
    job = " ".join(subprocess.check_output(["qstat", "-j", job_id], text=True).split())
    facts = ("h_rt=90", "h_vmem=1024M", "gpu=1", "arch=lx-*", "smp range: 2", "list: short.q", "account: lab", "a=b c")
    assert [fact for fact in (*facts, "notify: TRUE", "restart: n") if fact not in job] == []
    assert "secret-token" not in job


@pytest.mark.components
def test_the_pilot_is_told_a_memory_limit_that_the_shape_did_not_set(cluster, site, stand_in):
    site().submit(stand_in.launch(Shape(2, 600, directives=("-pe smp",))))
    assert stand_in.read("started")[0]["options"]["--memory"] == str(4 * GB)


@pytest.mark.components
@pytest.mark.parametrize(
    ("shape", "words"),
    [
        (Shape(9, 60), "no suitable queues"),
        (Shape(1, 121, queue="short.q"), "no suitable queues"),
        (Shape(1, 60, 17 * GB), "h_vmem"),
        (Shape(1, 60, gpus=3), "offers only hc:gpu=2"),
        (Shape(4, 60, gpus=1), "counts gpu for each slot"),
        (Shape(1, 60, constraint="nosuch=1"), 'unknown resource "nosuch"'),
        (Shape(1, 60, reservation="5"), "reservation id 5 is invalid"),
        (Shape(2, 60, directives=("-pe mpi",)), "over several hosts"),
        (Shape(2, 60, directives=("-pe smp 1-4",)), "may only name the environment"),
        (Shape(2, 60, directives=("-pe nope",)), '"nope" does not exist'),
    ],
)
def test_check_refuses_a_shape_that_could_never_run(cluster, site, shape, words):
    with pytest.raises(InputError, match=re.escape(words)):
        site(shape).check()


@pytest.mark.components
def test_check_accepts_the_limits_themselves_and_queues_nothing(cluster, site):
    adapter = site(Shape(8, 120, 16 * GB, queue="short.q"), Shape(1, 86400, gpus=2))
    adapter.check()
    assert adapter.poll() == {}


@pytest.mark.components
def test_a_lost_master_is_blamed_on_neither_shape_nor_job(cluster, site, stand_in, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("SGE_QMASTER_PORT", "1")
        for call in (site().check, lambda: site().submit(stand_in.launch(Shape(1, 60))), lambda: site().cancel(["1"])):
            with pytest.raises(SiteError, match="Grid Engine is up") as raised:
                call()
            assert raised.value.uncertain


@pytest.mark.parametrize(
    ("complexes", "directives", "resources"),
    [
        ("h_vmem v MEMORY <= YES YES\ngpu g INT <= YES JOB", (), "h_vmem=1024M,gpu=2"),
        (
            "h_vmem v MEMORY <= YES YES\nmem_free m MEMORY <= YES HOST\nngpus g INT <= FORCED YES",
            (),
            "mem_free=2048M,ngpus=1",
        ),
        ("h_vmem v MEMORY <= YES NO\nv100 v INT <= YES YES", ("-l v100=1",), "mem_total=2048M"),
        ("gpu g INT <= YES JOB\ntmp t MEMORY <= YES YES", ("-l tmp=1G,h_rss=1G",), "gpu=2"),
    ],
)
def test_memory_and_gpus_are_asked_for_as_the_cell_counts_them(complexes, directives, resources):
    options = qsub_options(Shape(2, 60, 2 * GB, 2, directives=directives), "towline-a", parse_consumables(complexes))
    assert options[options.index("-l") + 1] == f"h_rt=00:01:00,{resources}"


def test_the_parallel_environment_is_one_that_this_job_may_use(fake, site, stand_in):
    rules = "mpi) echo allocation_rule 4;; *) echo 'allocation_rule $pe_slots';;"
    fake("qconf", then=f"case $2 in '') printf '%s\\n' mpi closed threads;; {rules} esac")
    fake("qsub", then='case "$*" in *"-pe threads 2"*) echo 7;; *) exit 1;; esac')
    assert site().submit(stand_in.launch(Shape(2, 60))) == "7"
    fake("qconf", stderr="no parallel environment defined", then="exit 1")
    with pytest.raises(InputError, match="Set cpus = 1"):
        site().submit(stand_in.launch(Shape(2, 60)))


@pytest.mark.parametrize(
    ("letters", "state", "reason"),
    [
        ("qw", "pending", ""),
        ("hRq", "pending", "held"),
        ("Eqw", "pending", "in error state Eqw; qstat -j 7 says why"),
        ("t", "running", ""),
        ("dr", "ending", ""),
        ("S", "unknown", "state S"),
    ],
)
def test_every_listed_state_counts(fake, site, letters, state, reason):
    entry = "<job_list><JB_job_number>{}</JB_job_number><JB_name>{}</JB_name><state>{}</state></job_list>"
    entries = entry.format(7, "towline-a", letters) + entry.format(8, "mine\x01", "r")
    fake("qstat", f"<?xml version='1.0'?>\n<job_info><job_info>{entries}</job_info></job_info>")
    assert site().poll() == {"towline-a": Job("7", state, reason)}
