"""Against plain folders that stand in for /proc/self and for the cgroup file system."""

import math
import os

import pytest

from towline_pilot import node
from towline_pilot.limits import Limits, hierarchy
from towline_pilot.limits.cgroup import enter_slot_cgroup
from towline_pilot.limits.tree import Tree
from towline_pilot.limits.watch import Watch
from towline_wire.units import GB, MB


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    return str(folder / "proc")


def unified(folder, path, root="/"):
    return {"proc/cgroup": f"0::{path}", "proc/mountinfo": f"30 1 0:26 {root} {folder}/fs rw - cgroup2 cgroup2 rw"}


@pytest.fixture
def service(tmp_path, monkeypatch):
    """The cgroup of a pilot, which is this process. It is delegated once it has the file `mark`."""
    files = {"fs/unit/cgroup.controllers": "cpu memory pids", "fs/unit/cgroup.procs": f"{os.getppid()}\n{os.getpid()}"}
    lay_out(tmp_path, unified(tmp_path, "/unit") | files)
    monkeypatch.setattr(os, "getxattr", lambda path, name: (tmp_path / path / "mark").read_bytes())
    return tmp_path / "fs" / "unit"


def enter(service):
    return enter_slot_cgroup(os.getpid(), str(service.parents[1] / "proc"))


def test_n6_the_tightest_limit_of_any_ancestor_counts(tmp_path):
    job = {"fs/job/memory.max": 4 * GB, "fs/job/cpu.max": "250000 100000", "fs/other/memory.max": GB}
    step = {"fs/job/step/memory.max": "max", "fs/job/step/cpu.max": "max 100000", "fs/memory.max": 64 * GB}
    proc = lay_out(tmp_path, unified(tmp_path, "/job/step") | job | step)
    assert (hierarchy.memory_limit(proc), hierarchy.cpu_limit(proc)) == (4 * GB, 2.5)


def test_n6_version_1_is_read_also_where_only_a_containers_part_is_mounted(tmp_path):
    mounts = (
        f"1 1 0:1 /pod {tmp_path}/m rw - cgroup cgroup rw,memory\n1 1 0:2 / {tmp_path}/c rw - cgroup x rw,cpu,cpuacct"
    )
    files = {"proc/cgroup": "4:memory:/pod/job\n2:cpu,cpuacct:/\n0::/", "proc/mountinfo": mounts}
    limits = {"m/job/memory.limit_in_bytes": 2 * GB, "c/cpu.cfs_quota_us": -1, "c/cpu.cfs_period_us": 100000}
    proc = lay_out(tmp_path, files | limits)
    assert (hierarchy.memory_limit(proc), hierarchy.cpu_limit(proc)) == (2 * GB, math.inf)


def test_n6_a_pilot_offers_only_the_cores_and_memory_that_it_was_allocated(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)))
    monkeypatch.setattr(hierarchy, "cpu_limit", lambda: math.inf)
    job = {"SLURM_JOB_ID": "1", "SLURM_CPUS_ON_NODE": "3"}
    assert [node.usable_cpus(environ) for environ in ({}, {"NCPUS": "2"}, job)] == [8, 8, 3]
    assert node.usable_memory(job | {"SLURM_MEM_PER_CPU": "100"}) == 300 * MB
    assert node.usable_memory(job | {"SLURM_MEM_PER_NODE": "0"}) == node.usable_memory({})
    monkeypatch.setattr(hierarchy, "cpu_limit", lambda: 2.5)
    monkeypatch.setattr(hierarchy, "memory_limit", lambda: 200 * MB)
    assert (node.usable_cpus(job), node.usable_memory(job)) == (2, 200 * MB)


@pytest.mark.parametrize(
    "files",
    [{}, {"mark": "0"}, {"mark": "1", "cgroup.controllers": "cpu"}, {"mark": "1", "cgroup.procs": "1"}],
    ids=["merely writable", "not delegated", "without memory", "delegated to another"],
)
def test_a_cgroup_is_left_alone_unless_it_is_clearly_the_pilots(service, files, monkeypatch):
    monkeypatch.setattr(os, "getpid", lambda: 2**22 + 1)  # so that process 1 is not the guardian
    (service / "cgroup.procs").write_text("")
    for name, text in files.items():
        (service / name).write_text(text)
    before = sorted(service.iterdir())
    assert enter(service) is None
    assert sorted(service.iterdir()) == before


def test_a_slot_gets_a_cgroup_with_its_tasks_limits(service):
    (service / "mark").write_text("1")
    cgroup, own = enter(service), service / f"towline-slot-{os.getpid()}"
    assert (service / "cgroup.subtree_control").read_text() == "+memory +cpu"
    assert (service / "towline-pilot" / "cgroup.procs").exists()
    assert (own / "cgroup.procs").read_text() == str(os.getpid())
    cgroup.limit(2, 128 * MB)
    assert [(own / name).read_text() for name in ("memory.max", "cpu.max")] == [str(160 * MB), "205000 100000"]
    cgroup.lift_memory_limit()
    assert (own / "memory.max").read_text() == "max"


def test_only_a_kill_for_the_cgroups_own_limit_is_the_tasks_fault(service):
    (service / "mark").write_text("1")
    cgroup = enter(service)

    def end_after(events):
        (service / f"towline-slot-{os.getpid()}" / "memory.events").write_text(events)
        result = {"outcome": "exited", "signal": 9}
        limits = Limits(cpus=1, memory=100 * MB, disk=0, runtime=None, ranks=0)
        Watch(limits, os.getpid(), 0.0, [], Tree(), cgroup).finish(result, 0)
        return result.get("error")

    assert end_after("oom 0\noom_kill 1\n") is None
    assert end_after("oom 1\noom_kill 2\n") == "used 128 MB of memory, over its request_memory of 100 MB"
    assert end_after("oom 1\noom_kill 2\n") is None
