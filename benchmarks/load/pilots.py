"""A simulated pilot. The real pilot's `Conduct` and `Holdings` decide what it sends and when; its tasks are timers."""

import asyncio
import heapq
import math
import random
import secrets
from collections import Counter
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from towline_pilot import node
from towline_pilot.conduct import Conduct
from towline_pilot.connection import BrokerError
from towline_pilot.contact import Contact
from towline_pilot.doubts import Doubts
from towline_pilot.holdings import SURPLUS_SECONDS, Holdings, Task
from towline_pilot.options import parse_options
from towline_wire.sync import PARK_SECONDS, SYNC_ROUTE, WAKE_ROUTE, GrantId, Outcome, PilotDescription, SyncRequest
from towline_wire.units import GB

from .links import Link, Ways

_CHANCE = random.Random()
_OPTIONS = parse_options(["--url=http://127.0.0.1", "--token-file=/dev/null"])


@dataclass
class Tally:
    """What all the pilots have seen."""

    counts: Counter[str] = field(default_factory=Counter)
    latencies: list[float] = field(default_factory=list)
    running: int = 0
    _offset: float = 0.0

    def count_running(self, step: int, at: float) -> None:
        self.running += step
        self._offset -= step * at

    def slot_seconds(self, now: float) -> float:
        return self.running * now + self._offset


def describe(cores: int) -> PilotDescription:
    """This machine as a real pilot describes it, but for its size."""
    description = node.describe(_OPTIONS, "/", [], None)
    description["resources"] = [cores, 4 * GB * cores, 100 * GB * cores, 0]
    return description


class _Timers:
    """Stands in for the pilot's `Runner`."""

    sender = SimpleNamespace(advance=lambda: None)
    glimpses = uploads = ()

    def __init__(self, holdings: Holdings, seconds: float, tally: Tally) -> None:
        self._holdings, self._seconds, self._tally = holdings, seconds, tally
        self._ends: list[tuple[float, GrantId]] = []
        self._part_done = holdings.free.cpus  # so many start part of the way through, which staggers the ends

    @property
    def next_end(self) -> float:
        return self._ends[0][0] if self._ends else math.inf

    def advance(self, now: float) -> None:
        while self._holdings.waiting:
            next(iter(self._holdings.waiting.values())).staged = True
            since = now - _CHANCE.uniform(0, self._seconds) if self._part_done > 0 else now
            task = self._holdings.start_next(since)
            if task is None:
                return
            self._part_done -= 1
            self._tally.count_running(+1, now)
            heapq.heappush(self._ends, (since + self._seconds, task.grant))

    def end_due(self, now: float) -> None:
        while self.next_end <= now:
            # A slot is idle from when its task was due, so that this process's own delays count against the broker.
            due, grant = heapq.heappop(self._ends)
            if task := self._holdings.running.get(grant):
                used = {"runtime": self._seconds, "cpu_time": self._seconds, "peak_memory": GB // 2, "peak_disk": 4096}
                self._end(task, {"outcome": "exited", "exit_code": 0, **used}, due)

    def stop(self, task: Task, outcome: Outcome) -> None:
        self._tally.counts[outcome] += 1
        now = asyncio.get_running_loop().time()
        if task.grant in self._holdings.running:
            self._end(task, {"outcome": outcome, "runtime": now - task.since}, now)
        else:
            self._holdings.end(task, {"outcome": "returned"}, now)

    def _end(self, task: Task, result: Any, at: float) -> None:
        self._tally.count_running(-1, at)
        self._holdings.vacate(task)
        self._holdings.end(task, result, at)


class _Tickless(Conduct):
    """Its ticks are for wall time, idleness and giving up. Thousands of them would cost more than the broker."""

    def _tick(self, now: float) -> None:
        self._tick_at = math.inf


class Pilot:
    """It is its conduct's `Edge`."""

    def __init__(self, ways: Ways, token: str, description: PilotDescription, seconds: float, tally: Tally) -> None:
        self._loop, self._tally = asyncio.get_running_loop(), tally
        self._holdings = Holdings(secrets.token_hex(16), description, [])
        self._timers: Any = _Timers(self._holdings, seconds, tally)
        self._contact = Contact(self._loop.time(), _CHANCE)
        self._conduct = _Tickless(_OPTIONS, self._holdings, self._timers, Doubts(), self._contact, self, math.inf)
        self._syncs = Link(ways, token, SYNC_ROUTE, self._on_reply)
        self._wakes = Link(ways, token, WAKE_ROUTE, self._on_unparked)
        self._alarm: asyncio.TimerHandle | None = None
        self._is_stopped = False
        self._step()

    @property
    def is_in_touch(self) -> bool:
        return self._contact.is_made and not self._contact.failures

    def tick(self, now: float) -> None:
        self._syncs.check_time(now)
        self._wakes.check_time(now)
        if self._holdings.waiting and self._contact.silence(now) > SURPLUS_SECONDS:
            for task in self._holdings.surplus(now):
                self._timers.stop(task, "returned")
            self._step()

    def leave(self) -> None:
        self._conduct.on_signal(self._loop.time())
        self._step()

    def stop(self) -> None:
        self._is_stopped = True
        self._syncs.close()
        self._wakes.close()

    @property
    def has_left(self) -> bool:
        return self._is_stopped

    def send_sync(self, request: SyncRequest, timeout: float) -> None:
        self._request = request
        self._syncs.post(request, timeout)

    def park(self) -> None:
        self._wakes.post({"pilot": self._holdings.pilot_id}, 2 * PARK_SECONDS)

    def cached(self) -> dict[str, float]:
        return {}

    def way(self) -> str:
        return "on loopback"

    def explain(self, error: BrokerError) -> str:
        return str(error)

    def log(self, line: str) -> None:
        self._last_words = line

    def _on_reply(self, reply: Any) -> None:
        now, counts = self._loop.time(), self._tally.counts
        if isinstance(reply, BrokerError):
            counts[type(reply).__name__] += 1
        else:
            counts["syncs"] += 1
            self._tally.latencies.append(now - self._contact.sent_at)
            if not reply.get("send_inventory"):
                counts["tasks"] += sum(result["outcome"] == "exited" for result in self._request["ended"])
        self._conduct.on_reply(self._request, reply, now)
        self._step()

    def _on_unparked(self, wanted: Any) -> None:
        if not self._is_stopped:
            self._conduct.on_unparked(wanted)
            self._step()

    def _on_alarm(self) -> None:
        self._alarm = None
        self._step()

    def _step(self) -> None:
        if self._conduct.exit_status is not None and not self._is_stopped:
            self.stop()
            if self._conduct.exit_status:
                raise SystemExit(f"a pilot gave up: {self._last_words}")
        if self._is_stopped:
            return
        now = self._loop.time()
        self._timers.end_due(now)
        due = min(self._conduct.step(now), self._timers.next_end)
        if due < (self._alarm.when() if self._alarm else math.inf):
            if self._alarm:
                self._alarm.cancel()
            self._alarm = self._loop.call_at(due, self._on_alarm)
