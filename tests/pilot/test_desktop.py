"""The rules, and the signs that they go by. Screens, logind, batteries and all of macOS are stand-ins."""

import os
import subprocess
import sys
import time

import pytest

from support.batch import write_command
from support.commands import eventually
from towline_pilot.desktop import programs
from towline_pilot.desktop.hours import Hours
from towline_pilot.desktop.linux import Linux, on_battery
from towline_pilot.desktop.macos import MacOS
from towline_pilot.desktop.rules import Rules, Signs
from towline_pilot.desktop.terminals import idle_times, linux_terminals


def at(text):
    return time.strptime(text, "%a %H:%M")


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Installs a stand-in. No real program is on the PATH."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", f"unix:path={tmp_path}/bus")
    monkeypatch.setattr(programs, "_PATIENCE_SECONDS", 60)
    return lambda name, script: write_command(tmp_path / "bin", name, f"PATH={os.defpath}\n{script}")


@pytest.mark.parametrize(
    ("hours", "inside", "outside"),
    [
        ("19:00-07:00", ["Mon 19:00", "Tue 00:00", "Tue 06:59"], ["Mon 18:59", "Tue 07:00"]),
        ("12:00-13:00, 22:30-24:00", ["Mon 12:30", "Mon 23:59"], ["Mon 13:00", "Mon 00:00"]),
        ("0:00-6:00,Sat", ["Sat 12:00", "Sun 05:00"], ["Sun 12:00"]),
    ],
)
def test_hours(hours, inside, outside):
    assert [moment for moment in inside + outside if Hours(hours).include(at(moment))] == inside


@pytest.mark.parametrize("hours", ["", "nights", "19-7", "19:00", "24:30-07:00", "07:00-07:00"])
def test_bad_hours_are_explained(hours):
    with pytest.raises(ValueError, match="write"):
        Hours(hours)


@pytest.mark.parametrize(
    ("signs", "moment", "reason"),
    [
        (Signs(None, False, 0), "Mon 20:00", None),
        (Signs(300, False, 0), "Mon 20:00", None),
        (Signs(299, False, 0), "Mon 20:00", "its owner is using it"),
        (Signs(None, True, 0), "Mon 20:00", "it is on battery"),
        (Signs(None, False, 0), "Mon 12:00", "it works only 19:00-07:00"),
    ],
)
def test_reasons_to_rest(signs, moment, reason):
    assert Rules(Hours("19:00-07:00"), 300, 25).reason_to_rest(signs, 0, at(moment)) == reason


def test_only_lasting_load_counts_and_only_while_someone_is_logged_in():
    def resting(loads, idle=1000, limit=25):
        rules = Rules(None, 300, limit)
        looks = (
            rules.reason_to_rest(Signs(idle, False, load), 25 * n, at("Mon 12:00")) for n, load in enumerate(loads)
        )
        return "".join("R" if reason else "." for reason in looks)

    assert resting([90, 0, 90, 90, 90, 0, 0, 0]) == "....RRR."
    assert resting([101] * 4, idle=None) == resting([101] * 4, limit=100) == "...."


@pytest.mark.parametrize(
    ("supplies", "expected"),
    [
        ({}, False),
        ({"AC": "type=Mains online=0", "BAT0": "type=Battery status=Discharging"}, True),
        ({"AC": "type=Mains online=0", "usb": "type=USB online=1", "BAT0": "type=Battery status=Discharging"}, False),
        ({"BAT0": "type=Battery status=Full"}, False),
        ({"mouse": "type=Battery scope=Device status=Discharging online=1"}, False),
    ],
)
def test_battery(tmp_path, supplies, expected):
    for name, facts in supplies.items():
        (tmp_path / name).mkdir()
        for key, value in (fact.split("=") for fact in facts.split()):
            (tmp_path / name / key).write_text(f"{value}\n")
    assert on_battery(tmp_path) == expected


def test_a_real_terminal_counts_once_it_has_had_input_unless_it_is_a_tasks():
    master, slave = os.openpty()
    device = os.ttyname(slave)
    shell = "import os, sys; os.setsid(); os.open(sys.argv[1], os.O_RDWR); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", shell, device], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        user.stdout.readline()
        look = "from towline_pilot.desktop.terminals import linux_terminals; print(*linux_terminals())"
        assert device in subprocess.check_output([sys.executable, "-c", look], text=True).split()
        assert device not in linux_terminals()
        assert idle_times([device]) == []
        os.utime(device, (time.time() - 1000, time.time()))
        assert 1000 <= idle_times([device])[0] < 1300
        os.write(master, b"typed\n")
        os.read(slave, 100)
        assert idle_times([device])[0] < 300
    os.close(master)
    os.close(slave)


def test_a_desktops_own_timer_beats_loginds_hint_which_still_speaks_for_other_users(command):
    def log_in(*sessions):
        shown = "\n".join(f"{facts} Class=user Active=yes\n".replace(" ", "\n") for facts in sessions)
        command("loginctl", f"[ $1 = show-session ] && echo '{shown}' || echo '  2 1000 ann seat0 tty2'")

    ours, other = f"User={os.getuid()} Type=wayland IdleHint=no", "User=99999 Type=x11"
    assert Linux().screen_idle_times() == []
    log_in(ours, "User=5 Type=tty IdleHint=no")
    assert Linux().screen_idle_times() == [0]
    log_in(f"{ours} LockedHint=yes")
    assert Linux().screen_idle_times() == [float("inf")]
    command("dbus-send", 'case "$*" in *.GetIdletime) echo "   uint64 64000" ;; *) exit 1 ;; esac')
    log_in(ours, f"{other} IdleHint=yes IdleSinceHint={int((time.time() - 1000) * 1e6)}")
    own, others = Linux().screen_idle_times()
    assert own == 64 and 1000 <= others < 1300


def test_a_program_that_hangs_stands_by_its_last_answer(command, monkeypatch):
    asked = programs.Programs()
    command("timer", "echo 5")
    assert asked.ask("timer") == "5\n"
    command("timer", "exec sleep 500")
    monkeypatch.setattr(programs, "_PATIENCE_SECONDS", 0.05)
    assert asked.ask("timer") == "5\n"


def test_another_programs_load_shows_on_linux():
    machine = Linux()
    with subprocess.Popen(["timeout", "60", "sh", "-c", "while :; do :; done"]) as busy:
        try:
            assert eventually(lambda: os.nice(0) > 0 or machine.load() > 0)
        finally:
            busy.terminate()


def test_macos(command):
    assert MacOS().look() == Signs(None, False, 0)
    command("ioreg", """echo '+-o IOHIDSystem  <class IOHIDSystem>\n    {\n      "HIDIdleTime" = 4500000000\n    }'""")
    command("pmset", '''echo "Now drawing from 'Battery Power'\n -InternalBattery-0 (id=1)\t72%; discharging"''')
    command("ps", f"echo '    1   0  30.5\n   99 -10  19.5\n  100  19 100.0\n{os.getpid()}   0  12.0'")
    assert MacOS().look() == Signs(4.5, True, 50 / os.cpu_count())
    command("pmset", '''echo "Now drawing from 'AC Power'"''')
    assert not MacOS().look().on_battery
