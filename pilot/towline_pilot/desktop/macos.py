"""The signs of an owner on macOS."""

from __future__ import annotations

import os
import re
import shutil

from towline_pilot.desktop.programs import Programs
from towline_pilot.desktop.rules import Signs
from towline_pilot.desktop.terminals import idle_times


class MacOS:
    def __init__(self) -> None:
        self._ask = Programs().ask

    def look(self) -> Signs:
        on_battery = re.search("drawing from '(Battery|UPS) Power'", self._ask("pmset", "-g", "batt")) is not None
        return Signs(min(self._idle_times(), default=None), on_battery, self._load())

    def _idle_times(self) -> list[float]:
        ioreg = shutil.which("ioreg") or "/usr/sbin/ioreg"
        nanoseconds = re.findall(r'"HIDIdleTime" = (\d+)', self._ask(ioreg, "-r", "-c", "IOHIDSystem", "-d", "1"))
        terminals = re.findall(r"^\S+\s+(tty\w+)", self._ask("who"), re.MULTILINE)
        return [*(int(each) / 1e9 for each in nanoseconds), *idle_times(f"/dev/{name}" for name in terminals)]

    def _load(self) -> float:
        """Of the programs whose priority is not lowered, as that of tasks is."""
        listing = self._ask("ps", "-A", "-o", "pid=", "-o", "nice=", "-o", "%cpu=")
        rows = re.findall(r"^ *(\d+) +(-?\d+) +(\d+\.\d+)", listing, re.MULTILINE)
        percent = sum(float(share) for pid, nice, share in rows if int(nice) <= 0 and int(pid) != os.getpid())
        return percent / (os.cpu_count() or 1)
