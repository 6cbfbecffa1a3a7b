"""A slot's supervisor, in a process of its own, with real tasks. Those that must be stopped never end by themselves."""

import contextlib
import json
import math
import os
import subprocess
import sys

import pytest

from support.commands import is_alive
from towline_pilot.limits import procfs
from towline_pilot.limits.allowances import disk_allowance, memory_allowance
from towline_pilot.limits.cores import CoreFence, claim_cores
from towline_pilot.limits.disk import disk_use
from towline_pilot.limits.memory import MemoryMeter
from towline_pilot.limits.portable import largest_in_group
from towline_pilot.stopping import manner_of
from towline_wire.units import GB, MB

SLOT = """
import json, os, socket, sys
from towline_pilot.channel import Channel
from towline_pilot.processes import adopt_orphans
from towline_pilot.supervision import Supervisor
adopt_orphans()
ours, pilots = socket.socketpair()
supervisor = Supervisor(Channel(ours), os.getcwd(), "/nonexistent", dict(os.environ), print)
for launch in json.loads(sys.argv[1]):
    out, err = bytearray(), bytearray()
    result = supervisor.run(launch, os.getcwd(), out.extend, err.extend, None)
    print(json.dumps({**result, "out": out[-999:].decode(), "err": err[-999:].decode()}))
"""
PYTHON = f"{sys.executable} -I -S -c"
CORES = sorted(os.sched_getaffinity(0))


def hog(megabytes):
    return f"""{PYTHON} 'import time; held = b"x" * ({megabytes} << 20); time.sleep(500)'"""


def launch(script, **limits):
    limits = {"cpus": 1, "memory": 0, "disk": 0, "runtime": None, "ranks": 0, **limits}
    plain = {"env": {}, "whole_env": False, "stdin": None, "merge_streams": False}
    plain["manner"] = manner_of({}, is_member=False, on_desktop=False)
    return {"argv": ["/bin/sh", "-c", script], "limits": limits, **plain}


@pytest.fixture
def slot(tmp_path):
    def run(*launches):
        # Through a shell, or its own peak would start at pytest's and hide its tasks'.
        argv = ["/bin/sh", "-c", '"$@" && true', "sh", sys.executable, "-c", SLOT, json.dumps(launches)]
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return list(map(json.loads, done.stdout.splitlines()))

    return run


@contextlib.contextmanager
def holding(program):
    """The processes whose numbers a Python program prints, until its input ends."""
    prelude = """
import mmap, os, sys
def child(work):
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        held = work(); os.write(writer, b"."); sys.stdin.read(); os._exit(0)
    os.read(reader, 1)
    return pid
"""
    argv = [sys.executable, "-I", "-S", "-u", "-c", f"{prelude}{program}\nsys.stdin.read()"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as parent:
        yield [procfs.process(pid) for pid in (parent.pid, *map(int, parent.stdout.readline().split()))]


def test_processes_that_are_over_only_together_are_stopped_and_the_next_task_starts_clean(slot):
    script = f"env -i setsid {hog(80)} & echo $!; ({hog(80)} &); sleep 500"
    over, after = slot(launch(script, memory=100 * MB), launch("sleep 0.1", memory=100 * MB))
    assert (over["outcome"], over["exceeded"]) == ("error", "memory")
    assert 128 * MB < over["peak_memory"] < 200 * MB
    assert over["error"].endswith("MB of memory, over its request_memory of 100 MB")
    assert f"towline: stopped this task, which {over['error']}" in over["err"]
    assert not is_alive(int(over["out"]))
    assert (after["outcome"], after["exit_code"], after["err"]) == ("exited", 0, "")


def test_a_task_that_is_over_is_not_saved_by_exiting_with_zero(slot):
    (result,) = slot(launch(f"trap '' TERM; {hog(200)}; exit 0", memory=64 * MB))
    assert (result["exit_code"], result["exceeded"]) == (0, "memory")


def test_without_a_request_memory_is_only_measured(slot):
    (result,) = slot(launch(f"""{PYTHON} 'import time; held = b"x" * (200 << 20); time.sleep(0.2)'"""))
    assert (result["outcome"], result["exit_code"]) == ("exited", 0)
    assert result["peak_memory"] > 190 * MB


@pytest.mark.parametrize("has_rollup", [True, False])
def test_pages_that_workers_share_count_once_and_mapped_files_not_at_all(tmp_path, monkeypatch, has_rollup):
    if not has_rollup:
        monkeypatch.setattr(procfs, "read", lambda path, read=procfs.read: b"" if "rollup" in path else read(path))
    with (tmp_path / "data").open("wb") as file:
        file.truncate(60 * MB)
    program = f"""
inherited = b"x" * (60 << 20)
mapped = mmap.mmap(os.open("{tmp_path}/data", os.O_RDONLY), 0, prot=mmap.PROT_READ)
print(*(child(lambda: mapped[::4096]) for _ in range(4)))"""
    meter = MemoryMeter(128 * MB, cpus=1, ranks=0)
    with holding(program) as processes:
        meter.measure(processes)
        meter.measure(processes)
    assert 60 * MB < meter.peak < 110 * MB
    assert meter.headroom > 0


@pytest.mark.parametrize("variable", ["PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"])
def test_each_rank_is_measured_with_its_descendants(slot, variable):
    # The limit is passed only once both are nearly full.
    script = f"""cat >rank1 <<'END'\nenv -i {hog(100)}; true\nEND
        {variable}=1 sh rank1 & {variable}=0 {hog(30)} & wait"""
    (result,) = slot(launch(script, memory=100 * MB, ranks=2))
    assert result["error"].endswith("for each of 2 ranks")
    first, second = result["rank_memory"]
    assert 10 * MB < first < 45 * MB < 80 * MB < second < 120 * MB


@pytest.mark.parametrize("script", ["mkdir d; head -c 40M /dev/zero >d/file", "head -c 40M /dev/zero"])
def test_files_and_streams_count_as_disk(slot, script):
    (result,) = slot(launch(f"{script}; sleep 500", disk=MB))
    assert result["exceeded"] == "disk"
    assert 33 * MB < result["peak_disk"] < 41 * MB


def test_inputs_are_in_the_peak_but_never_put_a_task_over(slot, tmp_path):
    (tmp_path / "input").write_bytes(os.urandom(MB) * 40)
    (result,) = slot(launch("sleep 0.2", disk=MB))
    assert result["outcome"] == "exited"
    assert result.get("peak_disk", 40 * MB) >= 40 * MB  # absent if it ended before the first look


def test_links_and_holes_take_no_disk(tmp_path):
    (tmp_path / "file").write_bytes(os.urandom(MB))
    os.link(tmp_path / "file", tmp_path / "twin")
    (tmp_path / "loop").symlink_to(tmp_path)
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(GB)
    assert MB <= disk_use([str(tmp_path)], 0).total < 2 * MB


def test_n3_a_time_out_leaves_no_descendant(slot):
    script = "env -i setsid sh -c 'trap \"\" TERM; echo $$; sleep 500' & sleep 500"
    (result,) = slot(launch(script, runtime=1))
    assert (result["exceeded"], result["error"]) == ("runtime", "ran longer than its allowed_execute_duration of 1s")
    assert not any(is_alive(int(pid)) for pid in result["out"].split())


def test_a_request_that_is_a_little_low_is_let_pass():
    assert [memory_allowance(size) for size in (0, MB, 200 * MB, 10 * GB)] == [math.inf, 128 * MB, 256 * MB, 11 * GB]
    assert [disk_allowance(size) for size in (0, MB, GB)] == [math.inf, 33 * MB, 2 * GB]


def test_a_task_within_its_cores_is_never_bound(slot):
    (result,) = slot(launch("timeout 0.7 sh -c 'while :; do :; done'; grep Cpus_allowed_list /proc/self/status"))
    assert result["out"].strip() in procfs.read("/proc/self/status").decode()


def test_a_task_that_uses_more_cores_than_it_asked_for_is_confined():
    fence = CoreFence(1, 0.0)
    with holding("print(child(lambda: None))") as processes:
        for second, cpu_time, bound in ((1, 5, CORES), (2, 5.5, CORES), (3, 7, CORES), (4, 9, CORES[:1])):
            fence.tend([each._replace(cpu_time=cpu_time) for each in processes], second)
            assert [len(os.sched_getaffinity(each.pid)) for each in processes] == [len(bound)] * 2
    fence.release()


def test_confined_tasks_spread_over_the_cores_whichever_pilot_has_them():
    cores = [os.getpid() * 10_000 + core for core in range(4)]  # numbers that nobody else claims
    claims = [claim_cores(2, cores) for _ in range(4)]
    assert sorted([*claims[0], *claims[1]]) == sorted([*claims[2], *claims[3]]) == cores
    for claim in (claim for each in claims for claim in each.values()):
        claim.close()


def test_without_proc_the_largest_process_is_measured():
    with holding("print(child(lambda: b'x' * (50 << 20)))") as (parent, child):
        ((pid, size),) = largest_in_group(parent.pid).items()
    assert pid == child.pid
    assert 50 * MB < size < 80 * MB
