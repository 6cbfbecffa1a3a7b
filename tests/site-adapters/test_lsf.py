"""What is particular to LSF."""

import subprocess

import pytest

from towline_core.errors import InputError
from towline_core.site import Shape
from towline_sites import Job, SiteError
from towline_wire.units import GB


@pytest.fixture
def kind():
    return "lsf"


def test_the_job_is_what_the_shape_asked_for(cluster, site, stand_in, monkeypatch):
    monkeypatch.setenv("HOME", "/home/alice")
    keys = {"queue": "short", "account": "a 'b'", "constraint": "model==gold", "reservation": "r#1"}
    launch = stand_in.launch(Shape(4, 90, GB, 2, directives=("-H", "-gpu num=2:mode=shared"), **keys))
    site().submit(launch)
    [argv] = cluster.submitted()
    assert argv == [
        *("-rn", "-J", launch.tag, "-o", "/dev/null", "-cwd", "/home/alice", "-n", "4", "-W", "2"),
        *("-R", "select[model==gold] span[hosts=1] rusage[mem=1024MB/host]", "-M", "1024MB"),
        *("-q", "short", "-P", "a 'b'", "-U", "r#1", "-H", "-gpu", "num=2:mode=shared"),
    ]


def test_the_warning_at_the_wall_time_lets_the_pilot_leave(cluster, site, stand_in, tmp_path):
    adapter = site(scratch=str(tmp_path / "scratch"))
    job_id = adapter.submit(stand_in.launch(Shape(1, 600), "stay"))
    stand_in.read("started")
    subprocess.run(["bkill", "-s", "USR2", job_id], check=True)
    stand_in.until(lambda: not adapter.poll())
    assert len(list(stand_in.reports.glob("*.evicted"))) == 1
    assert list((tmp_path / "scratch").iterdir()) == []


def test_poll_survives_odd_states_and_other_jobs_names(fake, site):
    rows = "1|PEND|towline-a|New job | waits;\n2|UNKWN|towline-b|-\n3|RUN|cat x | wc\nmore|-\n4|RUN|towline-c|-\n"
    fake("bjobs", f"JOBID|STAT|JOB_NAME|PEND_REASON\n{rows}")
    assert site().poll() == {
        "towline-a": Job("1", "pending", "New job | waits;"),
        "towline-b": Job("2", "unknown", "state UNKWN"),
        "towline-c": Job("4", "running"),
    }


def test_a_silent_master_makes_a_submission_uncertain(fake, site, stand_in):
    fake("bsub", stderr="batch system daemon not responding ... still trying", then="exit 255")
    with pytest.raises(SiteError, match="LSF is up") as raised:
        site().submit(stand_in.launch(Shape(1, 60)))
    assert raised.value.uncertain


@pytest.mark.parametrize("keys", [{"constraint": "a] span[ptile=1"}, {"directives": ("-R span[ptile=1]",)}])
def test_nothing_can_spread_the_slots_over_hosts(cluster, site, keys):
    with pytest.raises(InputError, match="span"):
        site(Shape(2, 60, **keys)).check()
