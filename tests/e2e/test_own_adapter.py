"""An adapter from another package, which is also the way to make a site hang at will."""

import pytest

from support.commands import eventually, lines_of

ADAPTER = """
import os, signal, subprocess, time
from pathlib import Path
from towline_sites import Dialect, Job, SiteError, batch_script

class Forks:
    def __init__(self, spec, folder):
        self.spec, self.jobs, self.orders = spec, {}, Path(spec.options["orders"])

    def check(self):
        pass

    def submit(self, launch):
        with open(self.orders / "submitted", "a") as log:
            print(self.spec.name, file=log)
        job = subprocess.Popen(["bash", "-s"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
        with job.stdin:
            job.stdin.write(batch_script(self.spec, launch, Dialect()))
        self.jobs[launch.tag] = job
        return str(job.pid)

    def poll(self):
        while (self.orders / f"hang-{self.spec.name}").exists():
            (self.orders / "hanging").touch()
            time.sleep(0.05)
        if (self.orders / f"fail-{self.spec.name}").exists():
            raise SiteError("the status command crashed")
        return {tag: Job(str(job.pid), "running") for tag, job in self.jobs.items() if job.poll() is None}

    def cancel(self, job_ids):
        for job in self.jobs.values():
            if str(job.pid) in job_ids:
                job.terminate()

    def output(self, tag):
        return ""

    def forget(self, tag):
        pass

    def route(self):
        return "127.0.0.1"
"""


@pytest.fixture
def add_site(towline):
    towline.write("package/forks.py", ADAPTER)
    towline.write("package/forks-1.dist-info/METADATA", "Name: forks\nVersion: 1\n")
    towline.write("package/forks-1.dist-info/entry_points.txt", "[towline.sites]\nforks = forks:Forks\n")
    towline.env["PYTHONPATH"] = str(towline.work / "package")
    added = []

    def add(name):
        text = f'name = "{name}"\nkind = "forks"\noptions.orders = "{towline.work}"\n'
        towline("site", "add", towline.write(f"{name}.toml", text + '[[shapes]]\ncpus = 1\nwalltime = "10m"'))
        added.append(name)

    yield add
    for name in added:
        towline("site", "remove", name)
    eventually(lambda: towline.json("site", "list") == [])


def test_s5_a_hung_or_failed_status_command_stalls_no_other_site_and_marks_no_pilot_dead(towline, add_site):
    add_site("sick")
    add_site("well")
    towline("submit", towline.job(f"until [ -e {towline.work}/gate ]; do sleep 0.1; done", "sites = sick"))
    eventually(lambda: towline.json("status", 1)["states"] == {"running": 1})
    hang, fail = towline.write("hang-sick", ""), towline.write("fail-sick", "")
    eventually((towline.work / "hanging").exists)
    towline("submit", towline.job("true", "sites = well", name="other"), "--wait")

    hang.unlink()
    eventually(lambda: "the status command crashed" in towline("site", "show", "sick").stdout)
    towline.write("gate", "")
    towline("wait", 1)
    fail.unlink()
    assert [(task["site"], task["attempts"]) for task in towline.json("tasks", 1)] == [("sick", 1)]
    assert lines_of(towline.work / "submitted") == ["sick", "well"]
