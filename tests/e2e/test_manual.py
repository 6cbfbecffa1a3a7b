"""The README and the manual's guides, followed as they are written."""

import getpass
import os
import re
import shutil

import pytest

from support.manual import CHECKOUT, blocks, follow
from support.slurm import slurm_cluster


@pytest.fixture
def cluster(towline, ssh_servers):
    """The guides' hosts lead to servers on loopback, whoever logs in, and those to a Slurm with a `gpu` partition."""
    with slurm_cluster() as slurm:
        slurm.run("scontrol", "create", "PartitionName=gpu", "Nodes=ALL")
        towline.write("bin/module", "#!/bin/sh\n")
        gateway = ssh_servers.host("gateway.example.org", forwarding=True)
        login = ssh_servers.host("login.example.org", slurm.env)
        (login.home / ".bash_profile").write_text(f"PATH={towline.work}/bin:{os.environ['PATH']}\n")
        # Of two users the first counts, and ssh reaches a jump host by calling what it was called as.
        ssh = f"{shutil.which('ssh')} -F {ssh_servers.config} -l {getpass.getuser()}"
        towline.write("bin/ssh", f'#!/bin/bash\nexec -a "$0" {ssh} "$@"\n')
        yield slurm, gateway
        assert slurm.jobs() == []


def sites_of(towline, bundle):
    return {task["site"] for task in towline.json("tasks", bundle)}


def test_the_readme(towline):
    follow("README.md", towline)
    assert len(list(towline.work.glob("squares/square-*.txt"))) == 100


def test_the_quickstart(towline):
    said = follow("docs/quickstart.md", towline)
    assert "c.txt is empty" in said.partition("+ towline logs")[2]
    assert [task["attempts"] for task in towline.json("tasks", 1)] == [1, 1, 2]


def test_ci_makes_what_the_readme_says_to_make():
    told = {target for need, _, text in blocks("README.md") if need == "make" for target in targets_in(text)}
    assert {"demo", "test"} <= told <= targets_in((CHECKOUT / ".ci/run").read_text())


def targets_in(script):
    return {word for words in re.findall(r"^[^#\n]*\bmake ([a-z -]+)", script, re.MULTILINE) for word in words.split()}


def test_the_readme_and_the_quickstart_install_alike():
    [readme], [quickstart] = (
        [text for need, _, text in blocks(page) if need == "install"] for page in ("README.md", "docs/quickstart.md")
    )
    assert readme == quickstart


@pytest.mark.components
@pytest.mark.thorough
class TestWithACluster:
    def test_the_readme_from_its_installation_on(self, towline, cluster):
        towline.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": os.environ["TOWLINE_TEST_WHEELS"]}
        follow("README.md", towline, having=("install", "cluster"))
        assert (towline.work / "towline-env/bin/towline").exists()
        assert "local" not in sites_of(towline, 2)

    def test_the_quickstart(self, towline, cluster):
        follow("docs/quickstart.md", towline, having=("cluster",))
        assert "local" not in sites_of(towline, 2)

    def test_coming_from_slurm(self, towline, cluster):
        slurm, _ = cluster
        towline.env |= slurm.env
        follow("docs/from-slurm.md", towline, having=("cluster",))
        assert "local" not in sites_of(towline, 2)

    def test_the_gpu_cluster(self, towline, cluster):
        _, gateway = cluster
        said = follow("docs/gpu-cluster.md", towline, having=("cluster",))
        assert re.search("^gpus = ", said.partition("+ cat")[0], re.MULTILINE)
        assert sites_of(towline, 1) == {"uni"}
        assert gateway.logins
