"""The dashboard in a real browser, over a real broker and pilot."""

import json
import os
import re
import signal
import sys
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from support.browser import chromium, new_tab
from support.commands import Towline, eventually
from support.sweep import write_site

pytestmark = pytest.mark.components

MARKUP = "<img src=x onerror=alert(1)><b>bold"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def alice(tmp_path_factory):
    with closing(Towline(tmp_path_factory.mktemp("dashboard"))) as towline:
        towline.start_broker()
        towline.start_pilot("--cpus", 2, TOWLINE_WATTS="90", TOWLINE_POWERCAP="/nonexistent")
        yield towline


@pytest.fixture(scope="module")
def signed_in(browser, alice):
    with new_tab(browser) as page:
        page.goto(alice("dashboard", "--no-browser").stdout.strip())
        expect(page.get_by_role("heading", name="Pool")).to_be_visible()
        yield page


@pytest.fixture
def page(signed_in):
    yield signed_in
    errors, signed_in.errors[:] = signed_in.errors[:], []
    assert errors == []


def visit(page, path):
    page.goto(f"{page.url.partition('#')[0]}#/{path}")


def card(page, name):
    return page.get_by_role("region", name=name, exact=True)


def press(page, role, name):
    """By keyboard."""
    page.get_by_role(role, name=name, exact=True).first.press("Enter")


def submit(towline, *job, **more):
    return towline.json("submit", towline.job(*job, **more))["bundle"]


def test_watch_a_bundle_find_why_it_failed_and_retry_it(page, alice):
    assert "code" not in page.url
    script = f"""cd {alice.work}; echo "warming up $1"
        until [ -e go ]; do sleep 0.1; done
        [ $1 != 1 ] || [ -e mended ] || {{ echo "no such reference genome" >&2; exit 7; }}"""
    number = submit(alice, script, "arguments = $(Process)", "queue 3", name="align")
    visit(page, "")
    page.get_by_role("link", name="align.sub").click()
    expect(card(page, "Progress")).to_contain_text("2 running")
    press(page, "link", f"{number}.1")
    expect(page.get_by_role("group", name="Standard output")).to_have_text("warming up 1")
    page.go_back()

    alice.write("go", "")
    expect(card(page, "Why")).to_contain_text(re.compile("1 failed.*exit code 7.*no such reference genome"))
    alice.write("mended", "")
    press(page, "button", "Retry")
    expect(page.get_by_role("status")).to_have_text("Retried 1 task.")
    expect(card(page, "Progress")).to_contain_text("3 done")
    expect(card(page, "Why")).to_be_hidden()
    expect(card(page, "Run time")).to_contain_text("Latest 4 tasks")
    press(page, "link", f"{number}.1")
    expect(card(page, "History")).to_contain_text(re.compile("Started.*Failed.*Retried.*Started.*Done"))
    expect(card(page, "Attempts")).to_contain_text(re.compile("exit code 7.*exit code 0"))


def test_energy_says_how_it_is_known_and_what_is_missing(page, alice):
    number = submit(alice, "true")
    alice("wait", number)
    for path in (f"bundles/{number}/0", f"bundles/{number}", "usage"):
        visit(page, path)
        expect(card(page, "Energy")).to_contain_text(re.compile(r"\d m?Whestimated.*CO₂.unknown.*TOWLINE_CARBON"))


def test_page_through_tasks_and_steer_them(page, alice):
    number = submit(alice, "true", "requirements = false", "queue 60")
    visit(page, f"bundles/{number}")
    press(page, "link", "Last")
    expect(card(page, "Tasks").get_by_role("row")).to_have_count(1 + 10)
    press(page, "link", f"{number}.59")
    expect(page.get_by_role("heading", name=f"Task {number}.59")).to_be_focused()
    press(page, "button", "Hold")
    expect(card(page, "Why")).to_contain_text("held by")
    visit(page, f"bundles/{number}?state=held")
    expect(card(page, "Tasks").get_by_role("row")).to_have_text([re.compile("Task"), re.compile(f"{number}.59")])
    press(page, "button", "Release")
    expect(card(page, "Tasks")).to_contain_text("No task is held")
    press(page, "button", "Cancel")
    page.keyboard.press("Escape")
    assert alice.json("status", number)["states"] == {"queued": 60}
    press(page, "button", "Cancel")
    press(page, "button", "Yes, cancel")
    expect(card(page, "Progress")).to_contain_text("60 cancelled")


def test_a_dag_is_drawn_and_judged_by_its_nodes(page, alice):
    nodes = "".join(f"JOB {name} {alice.job('true')}\n" for name in ("split", "<b>work", "merge"))
    alice.write(
        "a.dag", f"{nodes}PARENT split CHILD <b>work\nPARENT <b>work CHILD merge\nSCRIPT POST <b>work /bin/false"
    )
    visit(page, f"bundles/{alice.json('submit', 'a.dag')['bundle']}")
    expect(card(page, "Graph").locator(".box")).to_have_text(["splitdone", "<b>workfailed", "mergewaiting"])
    expect(card(page, "Progress")).to_contain_text(re.compile("of 3 nodes.*StateFailed"))
    expect(card(page, "Why")).to_contain_text(re.compile("1 node failed<b>work: .*POST"))
    expect(card(page, "Tasks")).to_contain_text("<b>work")
    visit(page, "bundles")
    expect(page.get_by_role("row", name="a.dag")).to_contain_text("1 done, 1 failed, 1 waiting (nodes)")
    assert re.search(r"a\.dag .* 1/3 .*1 failed.*\(nodes\)", alice("top").stdout)


def test_a_deadline_that_will_be_missed_is_shown(page, alice):
    number = submit(alice, "true", "requirements = false\nfinish_by = 1h\nexpected_runtime = 2h")
    visit(page, f"bundles/{number}")
    expect(card(page, "Progress")).to_contain_text(re.compile("finish_by is .*at risk"))
    alice("cancel", number)


def test_markup_shows_as_text_on_every_page_of_a_narrow_window(page, alice):
    settings = f"batch_name = {MARKUP}\narguments = \"'{MARKUP}'\""
    number = submit(alice, r"""printf '%s\033[2J\342\200\256' "$1"; echo "$1" >&2; exit 1""", settings)
    page.set_viewport_size({"width": 360, "height": 700})
    for path, places in {
        f"bundles/{number}": ("Why", "Tasks"),
        "": ("Latest bundles",),
        "bundles": ("Everyone's",),
        "usage?by=bundle": ("Use",),
        f"bundles/{number}/0": ("Now", "Output"),
    }.items():
        visit(page, path)
        for place in places:
            expect(card(page, place)).to_contain_text(MARKUP)
        assert page.locator("main img, main b").count() == 0
        assert page.locator("html").evaluate("root => root.scrollWidth <= root.clientWidth"), path
    expect(page.get_by_role("group", name="Standard output")).to_have_text(MARKUP + r"\x1b[2J\u202e")
    page.set_viewport_size({"width": 1280, "height": 720})


@pytest.mark.thorough
def test_a_hidden_tab_asks_nothing(browser, alice):
    with new_tab(browser) as page:
        page.clock.install()
        page.goto(alice.json("dashboard")["url"].replace("#/", "#/sites"))
        expect(card(page, "Pilots")).to_contain_text("of 2")
        page.evaluate("""() => {
            Object.defineProperty(document, "hidden", { value: true, configurable: true });
            const real = fetch;
            window.asked = 0;
            window.fetch = (...request) => (window.asked++, real(...request));
        }""")
        page.clock.run_for(120_000)
        assert page.evaluate("asked") == 0
        page.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))")
        assert page.evaluate("asked") > 0


def test_the_policy_stops_markup_inline_code_and_other_origins(page, alice):
    policy = httpx.get(alice.broker["url"], trust_env=False).headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and not re.search(r"unsafe|\*|https?:|data:", policy)
    stopped = page.evaluate("""() => new Promise((resolve) => {
        const seen = new Set();
        addEventListener("securitypolicyviolation", (event) => {
            if (seen.add(event.effectiveDirective).size === 4) resolve([...seen].sort());
        });
        const box = document.body.appendChild(document.createElement("div"));
        try { box.innerHTML = "<b></b>"; } catch {}
        box.setAttribute("style", "color: red");
        box.appendChild(document.createElement("script")).append("window.ran = true");
        const elsewhere = `http://localhost:${location.port}`;
        fetch(`${elsewhere}/healthz`).catch(() => {});
        new Image().src = `${elsewhere}/static/icon.svg`;
    })""")
    assert stopped == ["connect-src", "img-src", "require-trusted-types-for", "style-src-attr"]
    assert page.evaluate("window.ran") is None
    page.reload()
    page.errors.clear()


def test_another_site_can_neither_act_nor_frame_it(page, alice, tmp_path):
    url, number = alice.broker["url"], submit(alice, "true", "hold = true")
    cancel = f"{url}/v1/bundles/{number}/actions/cancel"
    (tmp_path / "index.html").write_text(f'<iframe src="{url}/"></iframe><form method=post action="{cancel}"></form>')
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with page.context.new_page() as other:
            with other.expect_console_message(lambda said: "frame-ancestors" in said.text):
                other.goto(f"http://127.0.0.1:{server.server_port}/")
            other.evaluate("url => fetch(url, { method: 'POST', mode: 'no-cors', credentials: 'include' })", cancel)
            # Not even with the token could it send the header.
            token = page.evaluate("localStorage.getItem('towline token')")
            send = "([url, Authorization]) => fetch(url, { method: 'POST', headers: { Authorization } }).catch(String)"
            assert "Failed to fetch" in other.evaluate(send, [cancel, f"Bearer {token}"])
            other.evaluate("document.forms[0].submit()")
            other.wait_for_url(cancel)
            expect(other.locator("body")).to_contain_text("this request carries no token")
        server.shutdown()
    assert (alice.json("status", number)["states"], page.context.cookies()) == ({"held": 1}, [])


def test_a_user_sees_only_their_own_work_and_a_link_works_once(browser, alice):
    number = submit(alice, "true", "hold = true", name="private")
    link = alice.json("dashboard", TOWLINE_TOKEN=alice.json("user", "add", "bob")["token"])["url"]
    with new_tab(browser) as page:
        page.goto(link)
        expect(card(page, "Latest bundles")).to_contain_text("Nothing has been submitted yet")
        for section, advice in (("Sites", "towline site agent"), ("Usage", "Nothing was used")):
            press(page, "link", section)
            expect(page.get_by_role("main")).to_contain_text(advice)
        press(page, "button", "Switch between light and dark")
        page.reload()
        expect(page.locator("html")).to_have_css("color-scheme", "dark")
        assert page.errors == []
        visit(page, f"bundles/{number}")
        expect(page.get_by_role("main")).to_contain_text(f"You have no bundle {number}")
        press(page, "button", "Sign out")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        page.goto(link)
        expect(page.get_by_role("main")).to_contain_text("was a link's code, and was used")
    assert [each["name"] for each in alice.json("token", "list", "--user", "bob")] == ["first"]


def test_the_command_starts_the_personal_broker_and_opens_a_browser_or_says_how(towline):
    towline.env = {name: value for name, value in towline.env.items() if name not in ("BROWSER", "SSH_CONNECTION")}
    far = towline("dashboard", "7.3", SSH_CONNECTION="1", DISPLAY=":0")
    url = towline.broker["url"]
    port = url.rpartition(":")[2]
    assert far.stdout.startswith(f"{url}/#/bundles/7/3?code=") and f"ssh -N -L {port}:127.0.0.1:{port} " in far.stderr
    near = towline("dashboard", BROWSER=str(towline.write("browser", '#!/bin/sh\necho "$1" > opened\n')))
    assert eventually((towline.work / "opened").read_text) == near.stdout and "ssh" not in near.stderr
    assert "names no bundle" in towline("dashboard", "../x", status=2).stderr


@pytest.mark.thorough
def test_the_command_carries_a_browser_to_the_broker_on_a_login_node(browser, towline, ssh_servers):
    head = ssh_servers.login_node({})
    (head.home / ".profile").write_text(f"PATH={Path(sys.executable).parent}:$PATH")
    command = towline.start("--on", write_site(towline, head.keys), "dashboard", "--no-browser")
    eventually(lambda: "Ctrl-C" in command.log.read_text() or command.poll() is not None)
    (record,) = head.home.glob(".towline/brokers/*/broker.json")
    try:
        with new_tab(browser) as page:
            page.goto(re.search(r"http://\S+", command.log.read_text())[0])
            expect(card(page, "Latest bundles")).to_contain_text("Nothing has been submitted yet")
            assert page.errors == []
        command.send_signal(signal.SIGINT)
        assert command.wait(30) == 0
    finally:
        os.kill(json.loads(record.read_text())["pid"], signal.SIGTERM)
