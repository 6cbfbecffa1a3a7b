"""`towline pilot --desktop`, with an owner who is played by a stand-in for xprintidle."""

import plistlib
import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import eventually, is_alive, lines_of
from support.containers import tool
from towline.cli.service_files import launchd_agent
from towline_pilot.desktop.linux import on_battery

AWKWARD = 'Note="50% of $HOME\'s \\"é\\" \\\\ ;"'


@pytest.mark.skipif(on_battery(Path("/sys/class/power_supply")), reason="a desktop on battery takes no task")
def test_a_desktop_waits_for_its_broker_works_while_idle_and_gives_way_to_its_owner(towline):
    broker = towline.start_broker()
    port = towline.broker["url"].rpartition(":")[2]
    script = f"echo $$ $(nice) >>{towline.work}/started; [ $TOWLINE_ATTEMPT = 2 ] || sleep 500"
    towline("submit", towline.job(script))
    broker.kill()
    idle = towline.write("idle", "0")
    towline.write("bin/xprintidle", f"#!/bin/sh\ncat {idle}")
    for name in ("loginctl", "dbus-send"):
        towline.write(f"bin/{name}", "#!/bin/sh\nexit 1")
    screen = {"PATH": f"{towline.work}/bin:{towline.env['PATH']}", "DISPLAY": "stand-in", "WAYLAND_DISPLAY": ""}
    pilot = towline.start("pilot", "--desktop", "--idle-after=0.01s", "--max-load=100", **screen)
    eventually(lambda: "Waiting for the broker" in pilot.log.read_text())
    towline.start_broker("--port", port)
    eventually(lambda: "joined" in pilot.log.read_text())
    eventually(lambda: "its owner is using it" in towline("why", 1).stdout)
    assert not lines_of(towline.work / "started")

    towline.write("away", "600000").replace(idle)
    task, niceness = eventually(lambda: lines_of(towline.work / "started"))[0].split()
    assert niceness == "19"
    towline.write("back", "0").replace(idle)
    eventually(lambda: not is_alive(task))
    eventually(lambda: (towline.json("tasks", 1)[0]["reason"] or "").endswith("was evicted"))

    towline.write("away", "600000").replace(idle)
    assert towline.json("wait", 1)["states"] == {"done": 1}
    pilot.terminate()
    assert pilot.wait() == 0


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--hours=19:00-07:00"], "--hours is only for desktops"),
        (["--desktop", "--hours=nights", "--print-service"], "--hours: 'nights' is neither"),
    ],
)
def test_bad_options_are_explained(towline, args, said):
    assert said in towline("pilot", *args, status=2).stderr


def print_service(towline):
    args = "--desktop", "--hours", "19:00-07:00, sat", "--memory=2G", "--idle-after=0", "--attr", AWKWARD
    return towline("pilot", *args, "--print-service", TOWLINE_URL="https://broker.invalid", TOWLINE_TOKEN="s3cret")


def test_a_service_repeats_the_flags_and_needs_neither_broker_nor_token(towline):
    done = print_service(towline)
    assert '"--desktop" "--memory=2G" "--idle-timeout=never" "--hours=19:00-07:00, sat" "--idle-after=0"' in done.stdout
    assert f'Environment="TOWLINE_HOME={towline.home}"' in done.stdout
    assert "s3cret" not in done.stdout and "--print-service" not in done.stdout
    assert "systemctl --user enable --now" in done.stderr
    assert not towline.home.exists()


@pytest.mark.components
def test_systemd_accepts_the_unit_and_reads_its_words_as_they_were_given(towline):
    unit = towline.write("towline-pilot.service", print_service(towline).stdout)
    verify = [tool("systemd-analyze"), "--user", "verify", unit]
    options = {"env": {"XDG_RUNTIME_DIR": str(towline.work)}, "capture_output": True, "text": True, "check": True}
    assert subprocess.run(verify, **options).stderr == ""
    options["env"]["SYSTEMD_LOG_LEVEL"] = "debug"
    [line] = [line for line in subprocess.run(verify, **options).stdout.splitlines() if "Command Line:" in line]
    # It prints them for a shell. Only when it starts the command does it make $$ into $.
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {line.partition(':')[2]}"], text=True).splitlines()
    assert words[:6] == [sys.executable, "-P", "-m", "towline", "pilot", f"--attr={AWKWARD.replace('$', '$$')}"]


def test_the_launchd_agent_is_a_property_list_with_the_words_as_they_were_given():
    argv = ["/my python", "pilot", f"--attr={AWKWARD} < 1 && true"]
    agent = plistlib.loads(launchd_agent(argv, {"TOWLINE_HOME": "/a & b"}).text.encode())
    assert (agent["ProgramArguments"], agent["EnvironmentVariables"]) == (argv, {"TOWLINE_HOME": "/a & b"})
