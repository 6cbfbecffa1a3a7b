"""Through the very command that a real Kubernetes API server was given, and the very user data that moto was."""

import pytest

from support.commands import eventually
from support.ec2 import moto, region  # noqa: F401 (fixtures)
from support.kubernetes import control_plane, namespace  # noqa: F401 (fixtures)
from support.ssh import free_port
from support.sweep import SITE, check_sweep, write_sweep

pytestmark = pytest.mark.components

UNSEEN = "! env | grep -E 'towline_|TOWLINE_(SCRIPT|SPENT)' || exit 1"


def write_site(towline, kind, settings=""):
    text = SITE.format(settings=settings, cpus=2, walltime="10m")
    return towline.write("site.toml", text.replace('"slurm"', f'"{kind}"'))


def test_a_sweep_on_kubernetes_leaves_nothing_there(namespace, towline):  # noqa: F811
    sweep = write_sweep(towline, 20, extra=UNSEEN)
    assert towline.json("run", sweep, "--site", write_site(towline, "kubernetes"))["states"] == {"done": 20}
    check_sweep(towline, 20)
    eventually(lambda: not any(map(namespace.all, ("jobs", "pods", "secrets"))))


def test_a_sweep_on_spot_instances_over_tls_leaves_none_running(region, towline):  # noqa: F811
    site = write_site(towline, "ec2", f'broker_url = "https://127.0.0.1:{free_port()}"\noptions.spot = true')
    assert towline.json("run", write_sweep(towline, 20, extra=UNSEEN), "--site", site)["states"] == {"done": 20}
    check_sweep(towline, 20)
    assert region.machines and region.instances() == []


@pytest.mark.thorough
def test_an_instance_ends_itself_when_its_broker_vanishes(region, towline):  # noqa: F811
    broker = towline.start_broker("--lease", "3s")
    towline("site", "add", write_site(towline, "ec2", 'orphan_timeout = "1s"'))
    towline("submit", towline.job("true"), "--wait")
    broker.kill()
    eventually(lambda: not region.instances())
    assert [machine.calls[-1] for machine in region.machines.values()] == ["poweroff"]
