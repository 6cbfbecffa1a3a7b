"""Read the counters on a timer and on a thread of their own, so that no task waits for one."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping

from towline_pilot.energy.counters import Counters, Reading
from towline_pilot.energy.shares import Shares
from towline_pilot.errands import Inbox
from towline_pilot.holdings import Holdings

_FIRST_SECONDS, _READING_SECONDS = 0.2, 1.0
_FIRST_TRIES = 4  # a counter may move only now and then
_READINGS_PER_REPORT = 10


class Meters:
    def __init__(self, holdings: Holdings, uuids: Mapping[str, str], environ: Mapping[str, str]) -> None:
        """Waits for a first reading, which the first tasks need."""
        self.shares: Shares | None = None
        self._holdings = holdings
        self._readings = 0
        self._counters = Counters(environ.get("TOWLINE_POWERCAP") or "/sys/class/powercap", uuids, time.monotonic())
        if self._counters:
            self._counters.read(time.monotonic())  # finding them may have taken seconds
            self.shares = Shares(holdings.free.cpus)
            for _ in range(_FIRST_TRIES):
                time.sleep(_FIRST_SECONDS)
                self.shares.add(self._counters.read(time.monotonic()), ())
                if self.shares.typical():
                    break
            holdings.description["measured"] = self.shares.typical()

    def start(self, inbox: Inbox) -> None:
        if self.shares:
            threading.Thread(target=self._read_on, args=(inbox,), daemon=True).start()

    def _read_on(self, inbox: Inbox) -> None:
        while True:
            time.sleep(_READING_SECONDS)
            inbox.post(self._take, self._counters.read(time.monotonic()))

    def _take(self, reading: Reading) -> None:
        assert self.shares
        self.shares.add(reading, self._holdings.running.values())
        self._readings += 1
        if self._readings % _READINGS_PER_REPORT == 0:
            self._holdings.measured = self.shares.typical()
