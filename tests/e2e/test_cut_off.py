"""Pilots that lose their broker for good, and the spool that keeps their finished tasks from running again."""

import contextlib
import json
import stat
from pathlib import Path

import httpx
import pytest

from support.commands import eventually, lines_of
from support.pilots import Cable


class Site:
    """Runs two tasks, of which the second has a large output, on a pilot whose link is then cut."""

    def __init__(self, towline, zipapp):
        towline.start_broker("--lease", "2s")
        self.towline, self.zipapp = towline, zipapp
        self.url, self.spool = towline.broker["url"], towline.work / "spool"
        self.cable = Cable(int(self.url.rpartition(":")[2]))

    def pilot(self, url, *args):
        admin = {"Authorization": f"Bearer {json.loads((self.towline.home / 'login.json').read_text())['token']}"}
        token = httpx.post(f"{self.url}/v1/pilot-tokens", json={}, headers=admin, trust_env=False).json()
        return self.zipapp.start(*self.options(url), "--token-file=-", "--cpus=3", *args, stdin=f"{token}\n")

    def options(self, url):
        return [f"--url={url}", f"--spool={self.spool}", "--broker-id=b1"]

    def cut_off_pilot(self, *args, count=2, seconds=0):
        work = self.towline.work
        script = f"""echo $1 $$ >>{work}/started
            [ $1 = 2 ] && trap '' TERM && sleep 500
            while [ ! -e {work}/gate ]; do sleep 0.05; done; sleep {seconds}
            head -c $((1 + $1 * 100000)) /dev/zero >result$1; echo $1 >>{work}/ended"""
        self.towline("submit", self.towline.job(script, "arguments = $(Process)", f"queue {count}"))
        pilot = self.pilot(f"http://127.0.0.1:{self.cable.port}", *args)
        eventually(lambda: len(lines_of(work / "started")) == count)
        self.cable.is_cut = True
        (work / "gate").touch()
        return pilot

    def assert_each_ran_once(self):
        self.towline("fetch", 1)
        assert [(self.towline.work / f"result{index}").stat().st_size for index in (0, 1)] == [1, 100_001]
        assert sorted(lines_of(self.towline.work / "ended")) == ["0", "1"]
        assert not list(self.spool.glob("*/*"))

    def close(self):
        self.cable.close()


@pytest.fixture
def site(towline, zipapp):
    with contextlib.closing(Site(towline, zipapp)) as site:
        yield site


def test_the_next_pilots_bring_the_results_home_before_they_take_work(site):
    assert site.cut_off_pilot("--orphan-timeout=3").wait() == 0
    [entry] = site.spool.glob("b1-*/*")
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (entry.parent, entry, *entry.iterdir())}
    assert modes == {0o700, 0o600}
    eventually(lambda: site.towline.json("status", 1)["states"] == {"queued": 2})
    racers = [site.pilot(site.url, "--idle-timeout=0.1") for _ in range(3)]
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    site.assert_each_ran_once()


@pytest.mark.thorough
def test_a_result_that_is_held_back_after_orphan_timeout_is_still_spooled(site):
    # So long a task's result is held back for more than one of the pilot's ticks.
    pilot = site.cut_off_pilot("--orphan-timeout=3", "--batch", seconds=24)
    assert pilot.wait() == 0, pilot.log.read_text()
    site.zipapp("unspool", *site.options(site.url))
    site.assert_each_ran_once()


def test_an_evicted_pilot_spools_what_has_finished_and_unspool_brings_it_home(site):
    pilot = site.cut_off_pilot(count=3)
    pids = dict(map(str.split, lines_of(site.towline.work / "started")))
    eventually(lambda: not any(Path("/proc", pids[index]).exists() for index in "01"))
    pilot.terminate()
    assert pilot.wait() == 0
    site.cable.close()
    said = site.zipapp("unspool", *site.options(f"http://127.0.0.1:{site.cable.port}"), status=1)
    assert said.startswith("cannot reach the broker at")
    site.zipapp("unspool", *site.options(site.url))
    assert [task["state"] for task in site.towline.json("tasks", 1)] == ["done", "done", "queued"]
    site.assert_each_ran_once()


@pytest.mark.thorough
def test_a_pilot_that_cannot_write_to_the_spool_says_so_and_waits_for_its_broker(site):
    site.spool.touch()
    pilot = site.cut_off_pilot("--idle-timeout=3")
    eventually(lambda: "cannot write to the spool" in pilot.log.read_text())
    site.cable.close()
    site.cable = Cable(int(site.url.rpartition(":")[2]), site.cable.port)
    assert pilot.wait() == 0
    site.assert_each_ran_once()
