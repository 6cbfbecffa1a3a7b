"""The signs of an owner on Linux."""

from __future__ import annotations

import math
import os
import re
import time
from pathlib import Path

from towline_pilot.desktop.programs import Programs
from towline_pilot.desktop.rules import Signs
from towline_pilot.desktop.terminals import idle_times, linux_terminals

# GNOME's, and KDE's under X11. Each is a service, an object and a method, and answers in milliseconds.
_BUS_TIMERS = (
    ("org.gnome.Mutter.IdleMonitor", "/org/gnome/Mutter/IdleMonitor/Core", "GetIdletime"),
    ("org.freedesktop.ScreenSaver", "/ScreenSaver", "GetSessionIdleTime"),
)
_SESSION_PROPERTIES = ("User", "Class", "Type", "Active", "IdleHint", "IdleSinceHint", "LockedHint")


class Linux:
    def __init__(self) -> None:
        self._programs = Programs()
        self._ticks = _cpu_ticks()

    def look(self) -> Signs:
        times = [*idle_times(linux_terminals()), *self.screen_idle_times()]
        return Signs(min(times, default=None), on_battery(Path("/sys/class/power_supply")), self.load())

    def screen_idle_times(self) -> list[float]:
        timers = self._timers()
        # logind knows less than a desktop's own timer, but it knows of other users too.
        untimed = [each for each in self._screen_sessions() if not (timers and each.get("User") == str(os.getuid()))]
        return [*timers, *map(_hinted_idle_time, untimed)]

    def load(self) -> float:
        """Since the last call."""
        before, self._ticks = self._ticks, _cpu_ticks()
        return 100 * (self._ticks[0] - before[0]) / max(self._ticks[1] - before[1], 1)

    def _timers(self) -> list[float]:
        answers = []
        if bus := _session_bus():
            for service, path, method in _BUS_TIMERS:
                call = f"--bus={bus}", "--print-reply=literal", f"--dest={service}", path, f"{service}.{method}"
                answers.append(self._programs.ask("dbus-send", *call))
        # Under Wayland it would see only the input to X11 windows.
        if os.environ.get("DISPLAY") and not os.environ.get("WAYLAND_DISPLAY"):
            answers.append(self._programs.ask("xprintidle"))
        numbers = (re.fullmatch(r"(?:uint\d\d )?(\d+)", answer.strip()) for answer in answers)
        return [int(number[1]) / 1000 for number in numbers if number]

    def _screen_sessions(self) -> list[dict[str, str]]:
        names = re.findall(r"^ *(\w+) ", self._programs.ask("loginctl", "list-sessions", "--no-legend"), re.MULTILINE)
        if not names:
            return []
        shown = self._programs.ask("loginctl", "show-session", *names, *(f"-p{name}" for name in _SESSION_PROPERTIES))
        sessions = (dict(re.findall(r"(\w+)=(.*)", block)) for block in shown.split("\n\n"))
        return [
            each
            for each in sessions
            if (each.get("Class"), each.get("Active")) == ("user", "yes") and each.get("Type") in ("x11", "wayland")
        ]


def on_battery(supplies: Path) -> bool:
    # A mouse's battery has the scope of a device.
    system = [supply for supply in supplies.glob("*") if _read(supply / "scope") != "Device"]
    stores = [supply for supply in system if _read(supply / "type") in ("Battery", "UPS")]
    is_plugged_in = any(_read(supply / "online") not in ("", "0") for supply in system if supply not in stores)
    return not is_plugged_in and any(_read(supply / "status") == "Discharging" for supply in stores)


def _hinted_idle_time(session: dict[str, str]) -> float:
    if session.get("IdleHint") == "yes":
        return time.time() - int(session.get("IdleSinceHint") or 0) / 1e6
    return math.inf if session.get("LockedHint") == "yes" else 0.0


def _session_bus() -> str | None:
    usual = f"/run/user/{os.getuid()}/bus"
    return os.environ.get("DBUS_SESSION_BUS_ADDRESS") or (f"unix:path={usual}" if os.path.exists(usual) else None)


def _cpu_ticks() -> tuple[float, int]:
    """Other programs', and all. Tasks have a lowered priority, and the kernel counts such time apart."""
    ticks = [int(word) for word in _read(Path("/proc/stat")).split()[1:9]] or [0]
    return ticks[0] - os.times().user * os.sysconf("SC_CLK_TCK"), sum(ticks)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
