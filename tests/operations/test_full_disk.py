"""A real disk of 48 MB, which other programs fill too."""

import contextlib
import os
import shutil

import pytest

from support.commands import eventually, lines_of
from support.stores import client_of, on_own_disk, submit_gated
from towline import TowlineError
from towline_wire.units import MB

pytestmark = [pytest.mark.components, pytest.mark.filterwarnings("ignore:nothing can run")]


def fill(towline):
    """Says whether it is still full, since the broker answers by giving up its reserve."""
    with contextlib.suppress(OSError), (towline.home / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(MB))
    return shutil.disk_usage(towline.home).free == 0


def test_a_full_disk_refuses_new_work_loses_no_result_and_can_be_got_out_of(tmp_path, monkeypatch):
    with on_own_disk(tmp_path, "-t", "tmpfs", "-o", "size=48m") as towline:
        work = towline.work
        towline("status")
        client = client_of(towline, monkeypatch)
        towline.start_pilot("--cpus", 3)
        for name, size in (("fits", 10 * MB), ("too-large", 30 * MB)):
            (work / name).write_bytes(os.urandom(size))
        hog = client.submit(["/bin/true"], count=1000, inputs=["fits"], requirements="false", folder=work)
        with pytest.raises(TowlineError, match="No space left"):
            client.submit(["/bin/true"], inputs=["too-large"], folder=work)
        small = submit_gated(client, work, "small", count=2)
        large = submit_gated(client, work, "large", then="head -c 1000000 /dev/urandom >output")
        eventually(lambda: len(lines_of(work / "started")) == 3)
        queued = client.submit(["/bin/true"])

        fill(towline)
        with pytest.raises(TowlineError, match="disk is full"):
            client.submit(["/bin/true"])
        (work / "gate").touch()
        assert small.wait().ok
        eventually(lambda: "No space left" in str(large.why()) and "disk is full" in str(queued.why()))
        assert hog.cancel() == 1000
        assert client._api.call("POST", "purges", {"bundles": [hog.number]})[0]["freed"] >= 10 * MB
        assert (large.status().states, queued.status().states) == ({"running": 1}, {"queued": 1})

        eventually(lambda: fill(towline))  # the reserve and what the purge freed
        assert small.status().ok

        (towline.home / "filler").unlink()
        assert (large.wait().ok, queued.wait().ok, client.submit(["/bin/true"]).wait().ok) == (True, True, True)
        assert ((work / "output").stat().st_size, len(lines_of(work / "started"))) == (1_000_000, 3)

        towline("stop")
        fill(towline)
        assert towline.json("status", small.number)["states"] == {"done": 2}  # it starts on its reserve
        assert towline.json("check")["ok"]
