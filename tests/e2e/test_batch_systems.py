"""Through pilots in a real Grid Engine, and in a pretend PBS, Torque and LSF."""

import signal

import pytest

from support.batch import cluster, gridengine, real  # noqa: F401 (fixtures)
from support.commands import eventually, is_alive, lines_of
from support.sweep import SITE, check_sweep, write_sweep
from towline_core.site_file import read_site_file
from towline_sites import open_adapter

UNSEEN = "! env | grep -E '^(PBS_|SGE_|LSB_|JOB_ID=|NSLOTS=|NCPUS=)' || exit 1"


@pytest.fixture
def site(towline, kind, request, tmp_path):
    """A site file. When the test ends, nothing may be left in the queue or in scratch."""
    towline.env |= request.getfixturevalue("cluster").env
    text = SITE.format(settings=f'scratch = "{tmp_path}/scratch"', cpus=2, walltime="10m")
    path = towline.write("site.toml", text.replace('"slurm"', f'"{kind}"'))
    yield path
    assert open_adapter(read_site_file(path), tmp_path).poll() == {}
    assert list((tmp_path / "scratch").iterdir()) == []


@pytest.mark.parametrize("kind", ["pbs", "torque", real("gridengine"), "lsf"])
def test_a_sweep_whose_tasks_see_nothing_of_the_batch_job(towline, site):
    assert towline.json("run", write_sweep(towline, 20, extra=UNSEEN), "--site", site)["states"] == {"done": 20}
    check_sweep(towline, 20)


@pytest.mark.parametrize("kind", ["pbs", real("gridengine")])
def test_ctrl_c_ends_the_allocation_and_its_task(towline, site):
    started = towline.work / "started"
    run = towline.start("run", towline.job(f"echo $$ >{started}; exec sleep 500"), "--site", site)
    [pid] = eventually(lambda: lines_of(started))
    run.send_signal(signal.SIGINT)
    assert run.wait() == 130
    assert not is_alive(pid)
    assert towline.json("status", 1)["states"] == {"queued": 1}
