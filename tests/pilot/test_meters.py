"""Reading RAPL from a made-up powercap tree, and sharing out what meters read."""

import os

import pytest
from pytest import approx

from support.powercap import write_zones
from towline_pilot.energy.counters import Counters, Reading
from towline_pilot.energy.shares import Shares
from towline_pilot.energy.statement import read_statement
from towline_pilot.holdings import Task
from towline_wire.resources import Resources

SERVER = {
    "intel-rapl:0": "package-0",
    "intel-rapl:0:0": "core",
    "intel-rapl:0:1": "dram",
    "intel-rapl:1": "package-1-die-0",
    "intel-rapl:2": "psys",
    "intel-rapl-mmio:0": "package-0",
}


class Node:
    def __init__(self, folder, zones):
        self._folder, self._zones, self._now = folder, zones, 0.0
        self._write([1000] * len(zones), 0)
        self.counters = Counters(str(folder), {}, self._now, str(folder / "stat"))

    def after(self, seconds, joules, busy_seconds=0):
        self._write(joules, busy_seconds)
        self._now += seconds
        return self.counters.read(self._now)

    def _write(self, joules, busy_seconds):
        write_zones(self._folder, dict(zip(self._zones, zip(self._zones.values(), joules, strict=True), strict=True)))
        ticks = busy_seconds * os.sysconf("SC_CLK_TCK")
        each = "".join(f"cpu{number} 0 0 0 0 0 0 0\n" for number in range(8))
        (self._folder / "stat").write_text(f"cpu  {ticks} 0 0 99999 777 0 0 0\n{each}intr 1\n")


def task(index=0, cpus=1, gpus=0, devices=()):
    made = Task((1, index, 1), 1, 1, Resources(cpus, 0, 0, gpus), {}, 0.0)
    made.gpus = list(devices)
    return made


def charged(shares, task, **result):
    shares.charge(task, result)
    return result.get("cpu_joules"), result.get("gpu_joules")


def test_packages_and_memory_are_added_and_nothing_twice(tmp_path):
    reading = Node(tmp_path, SERVER).after(2, [1200, 1150, 1020, 1100, 1900, 1200], busy_seconds=6)
    assert reading == Reading(2, approx(100 + 10 + 50), 8, 3, {})


def test_psys_serves_where_there_is_no_package(tmp_path):
    assert Node(tmp_path, {"intel-rapl:0": "psys"}).after(1, [1025]).node_watts == approx(25)


def test_a_counter_that_wraps_is_followed_and_one_that_is_reset_or_stuck_is_not_believed(tmp_path):
    node = Node(tmp_path, {"intel-rapl:0": "package-0"})
    node.after(10_000, [262_100])
    assert [node.after(1, [joules]).node_watts for joules in (57, 2, 2, 82)] == [approx(100), None, None, approx(80)]


def test_without_a_readable_counter_for_every_package_there_is_no_meter(tmp_path):
    assert not Counters(str(tmp_path / "absent"), {}, 0.0)
    node = Node(tmp_path, SERVER)
    (tmp_path / "intel-rapl:1/energy_uj").unlink()
    assert node.counters.read(1.0).node_watts is None
    assert not Counters(str(tmp_path), {}, 0.0)


def test_tasks_idle_cpus_and_other_peoples_jobs_add_up_to_the_node():
    """Of 16 CPUs we hold 4: two compute, one sleeps and one is free. Others keep 8 of theirs busy."""
    shares, computing, sleeping = Shares(4), task(0, cpus=2), task(1)
    for _ in range(10):
        shares.add(Reading(1, 236.0, 16, 10, {}), [computing, sleeping])
    assert shares.typical() == {"watts": approx(4 * 20), "idle_watts": approx(4 * 6)}
    assert charged(shares, computing, runtime=10, cpu_time=20) == (approx(400), None)
    assert charged(shares, sleeping, runtime=10, cpu_time=0) == (approx(60), None)


def test_a_long_task_gets_its_own_readings_and_a_tiny_one_the_latest():
    shares, long = Shares(1), task()
    for watts, running in ((999.0, []), (999.0, [long]), (10.0, [long]), (30.0, [long])):
        shares.add(Reading(1, watts, 1, 1, {}), running)
    assert charged(shares, long, runtime=3, cpu_time=3)[0] == approx(60)
    assert charged(shares, task(1), runtime=0.001, cpu_time=0.001)[0] == approx(0.03)
    shares.add(Reading(11, None, 1, 1, {}), [])
    assert charged(shares, task(2), runtime=1) == (None, None)


def test_a_pilot_that_offers_more_cpus_than_there_are_charges_no_more_than_the_node_drew():
    shares = Shares(8)
    shares.add(Reading(1, 50.0, 2, 2, {}), [])
    assert 8 * charged(shares, task(), runtime=1, cpu_time=0.25)[0] == approx(50)


def test_a_gpu_is_shared_by_request_and_its_free_part_is_idle():
    shares = Shares(4)
    whole, half, unread = task(0, gpus=1, devices="0"), task(1, gpus=0.5, devices="1"), task(2, gpus=1, devices="2")
    shares.add(Reading(1, None, 0, 0, {"0": 40.0, "1": 40.0}), [])
    for _ in range(3):
        shares.add(Reading(1, None, 0, 0, {"0": 300.0, "1": 120.0}), [whole, half, unread])
    assert [charged(shares, each, runtime=3)[1] for each in (whole, half, unread)] == [900, 3 * (120 - 20), None]
    shares.add(Reading(1, None, 0, 0, {"0": 250.0, "1": 100.0}), [])
    assert shares.typical()["gpu_idle_watts"] == 40


@pytest.mark.parametrize("bad", ["65W", "0", "-3", "nan", "inf", "0,5"])
def test_an_owner_states_the_whole_machine_and_is_told_of_a_mistake(monkeypatch, capfd, bad):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    said = {"TOWLINE_WATTS": "80", "TOWLINE_GPU_WATTS": " 250 ", "TOWLINE_CARBON": bad}
    assert read_statement(said, cpus=2) == {"watts": 20, "gpu_watts": 250}
    assert f"ignoring TOWLINE_CARBON={bad}, which must be a number" in capfd.readouterr().err
