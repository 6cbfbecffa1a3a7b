"""Energy in `towline usage`, for a laptop's own pilot."""

import csv
import io
import os
import threading
import time

import pytest

from support.powercap import write_zones


@pytest.fixture
def powercap(tmp_path):
    """Of a package that draws 50 W."""
    stopped, began = threading.Event(), time.monotonic()

    def count():
        write_zones(tmp_path / "powercap", {"intel-rapl:0": ("package-0", 50 * (time.monotonic() - began))})

    def keep_counting():
        while not stopped.wait(0.02):
            count()

    count()
    counter = threading.Thread(target=keep_counting)
    counter.start()
    yield str(tmp_path / "powercap")
    stopped.set()
    counter.join()


def test_energy_is_unknown_until_watts_are_stated_or_a_meter_is_readable(towline, powercap):
    job, blind = towline.job("sleep 0.3", queue="queue 2"), {"TOWLINE_POWERCAP": "/nonexistent"}
    towline("run", job, "--cpus", 1, **blind)
    plain = towline("usage")
    assert plain.stdout.split()[-3:] == ["-", "-", "unknown"] and "set TOWLINE_WATTS" in plain.stderr
    towline("run", job, "--cpus", 1, **blind, TOWLINE_WATTS=str(3600 * os.cpu_count()), TOWLINE_CARBON="500")
    tasks = towline.json("usage", 2)
    assert [(task["index"], task["energy"]) for task in tasks] == [(0, "estimated"), (1, "estimated")]
    assert (tasks[1]["wh"], tasks[1]["co2_grams"]) == pytest.approx(
        (tasks[1]["runtime"], tasks[1]["runtime"] / 2), 1e-4
    )
    assert towline.json("usage", "2.1") == tasks[1:]
    towline("run", job, "--cpus", 1, TOWLINE_POWERCAP=powercap)
    rows = list(csv.DictReader(io.StringIO(towline("usage", "--by", "bundle", "--csv").stdout)))
    assert [(row["energy"], row["lacks"]) for row in rows] == [
        ("unknown", "watts"),
        ("estimated", "price"),
        ("measured", "carbon price"),
        ("mixed", "watts carbon price"),
    ]
    assert rows[0]["wh"] == rows[2]["co2_grams"] == "" and float(rows[2]["wh"]) > 0
    assert towline("usage").stdout.split()[-3].startswith(">")
    assert "has no task 2" in towline("usage", "2.2", status=2).stderr
