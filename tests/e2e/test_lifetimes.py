"""What real pilots on a real Slurm teach the broker."""

import pytest
from playwright.sync_api import expect

from support.browser import chromium, new_tab
from support.commands import eventually
from support.sweep import write_site
from support.web import web  # noqa: F401
from towline_wire.units import MB

pytestmark = [pytest.mark.components, pytest.mark.thorough]


def test_preempted_pilots_are_deaths_and_an_idle_one_is_not(towline, slurm, web):  # noqa: F811
    towline.env |= slurm.env
    web.files["/data"] = bytes(8 * MB)
    towline("site", "add", write_site(towline, 'idle_timeout = "1s"', cpus=1))
    waiting = f"until [ -e {towline.work}/gate ]; do sleep 0.1; done"
    towline("submit", towline.job(waiting, f"transfer_input_files = {web.url}/data"))

    def is_running(attempt):
        return [(task["state"], task["attempts"]) for task in towline.json("tasks", 1)] == [("running", attempt)]

    for attempt in (1, 2, 3):
        eventually(lambda attempt=attempt: is_running(attempt))
        slurm.run("scancel", "--me")
    eventually(lambda: is_running(4))
    towline.write("gate", "")
    towline("wait", 1)
    eventually(lambda: towline.json("site", "show", "sandbox")["jobs"] == [])

    (shown,) = towline.json("site", "show", "sandbox")["estimates"]
    assert (shown["pilots"], shown["deaths"]) == (4, 3)
    assert shown["mean_lifetime"] > 0 < shown["staging"]["least"]
    assert shown["words"]["staging"].endswith("by 4 fetches")
    assert f"Lifetime:    {shown['words']['lifetime']}" in towline("site", "show", "sandbox").stdout
    with chromium() as browser, new_tab(browser) as page:
        page.goto(towline.json("dashboard")["url"].replace("#/", "#/sites/sandbox"))
        expect(page.get_by_label("What to expect")).to_contain_text("3 of 4 pilots died early")
