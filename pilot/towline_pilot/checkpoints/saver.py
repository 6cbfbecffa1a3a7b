"""A slot's part in checkpoints: when a task's state is whole, and what follows once it has been saved."""

from __future__ import annotations

import math
import os
import signal
import time
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import TypedDict

from towline_pilot.checkpoints import state
from towline_pilot.checkpoints.schedule import Schedule
from towline_pilot.checkpoints.writers import open_for_writing
from towline_pilot.payloads import PayloadWriter, Writer
from towline_pilot.sandbox import Snapshot, find_state
from towline_pilot.supervision import Supervisor
from towline_wire.archive import ArchiveError
from towline_wire.command import Checkpointing
from towline_wire.sync import Payload, Result

_MOST_IDLE_RESTARTS, _IDLE_RUN_SECONDS, _COMPARED_BYTES = 20, 2.0, 1 << 20
_LOOK_AGAIN_SECONDS = 1.0
_SHORTEST_RUN_SECONDS = 0.2  # or a program that does nothing but ask for a restart would flood the broker


class SavePlan(TypedDict):
    rules: Checkpointing
    saved: list[state.Source]  # this node's own comes last
    has_files: bool  # one that runs in place keeps its own
    restarts: bool  # the members of a gang can start only together
    has_peers: bool
    requires: bool  # every one of the files must be there


class Saved(TypedDict):
    checkpoint: Payload
    path: str  # of the archive, if it must be uploaded


class Saver:
    """For one attempt. It is the supervisor's `Tender`."""

    def __init__(
        self,
        plan: SavePlan,
        supervisor: Supervisor,
        folder: str,
        before: Snapshot,
        streams: Sequence[Writer],
        spill: str,
        send: Callable[[Saved], None],
    ) -> None:
        self._plan, self._rules, self._supervisor = plan, plan["rules"], supervisor
        self._folder, self._before, self._streams, self._send = folder, before, streams, send
        self._spills = (f"{spill}.state{number}" for number in count())
        self._signal = self._rules.get("signal") if plan["restarts"] else None
        interval = self._rules.get("interval")
        self._copies = bool(interval and plan["has_files"] and not (self._rules.get("signal") or plan["has_peers"]))
        self._schedule = Schedule(self._rules) if self._copies or self._signal else None
        self._interval = math.inf
        self._signalled_at: float | None = None
        self._latest: Snapshot = {}
        self._content: dict[str, bytes] | None = None
        self._idle_restarts = 0
        self._has_complained = False
        self._first_due = self.due = math.inf

    def restore(self, temp: str) -> None:
        for number, source in enumerate(self._plan["saved"], 1):
            state.restore(source, self._folder, temp, self._streams if number == len(self._plan["saved"]) else ())
        self._latest = self._state()

    def run(self, run_once: Callable[[], Result]) -> Result:
        """Until the program ends in any way but with a checkpoint."""
        used: Result = {}
        while True:
            began = time.monotonic()
            self._plan_next()
            result = used = _added(run_once(), used)
            has_asked = "exit_code" in result and result["exit_code"] == self._rules.get("exit_code")
            if result["outcome"] == "stopped":
                self._save_at_stop(has_asked)
            if result["outcome"] != "exited" or not has_asked:
                return result
            if missing := self._missing():
                result["error"] = f"exited with its checkpoint_exit_code, but did not create {', '.join(missing)}"
                return result
            found = self._state()
            if self._is_stuck(found, time.monotonic() - began):
                cause = f"exited at once with its checkpoint_exit_code {_MOST_IDLE_RESTARTS} times, with the same state"
                return {**result, "error": cause}
            self._save(found)
            if not self._plan["restarts"]:
                return {**result, "outcome": "checkpointed"}
            if self._supervisor.pause_until(began + _SHORTEST_RUN_SECONDS):
                return {**result, "outcome": "stopped"}

    def tend(self) -> int | None:
        now = time.monotonic()
        if self._signal:
            self.due, self._signalled_at = now + self._interval, now
            return int(signal.Signals[self._signal])
        obstacle = self._copy()
        if obstacle is None:
            self._plan_next()
            return None
        # A try that takes long is repeated as seldom.
        self.due = time.monotonic() + max(min(_LOOK_AGAIN_SECONDS, self._interval / 4), 10 * (time.monotonic() - now))
        if now > self._first_due + self._interval and not self._has_complained:
            self._has_complained = True
            self._streams[-1].write(os.fsencode(f"towline: no checkpoint could be saved for a while: {obstacle}\n"))
        return None

    def before_stop(self) -> None:
        if self._copies:
            self._copy()

    def _plan_next(self) -> None:
        self._interval = self._schedule.interval() if self._schedule else math.inf
        self._first_due = self.due = time.monotonic() + self._interval
        self._signalled_at = None

    def _is_stuck(self, found: Snapshot, ran: float) -> bool:
        """Only a quick run's small state is compared. A program without one keeps its progress elsewhere."""
        paths = list(filter(os.path.isfile, self._paths(found)))
        is_comparable = paths and ran < _IDLE_RUN_SECONDS and sum(map(os.path.getsize, paths)) <= _COMPARED_BYTES
        content = {path: Path(path).read_bytes() for path in paths} if is_comparable else None
        self._idle_restarts = self._idle_restarts + 1 if content and content == self._content else 1
        self._content = content
        return self._idle_restarts >= _MOST_IDLE_RESTARTS

    def _save_at_stop(self, has_asked: bool) -> None:
        if self._plan["has_peers"]:
            return
        found = self._state()
        if has_asked:
            if not self._missing():
                self._save(found)
        elif self._rules.get("on_evict") and not self._supervisor.had_to_kill and found and found != self._latest:
            self._save(found)

    def _copy(self) -> str | None:
        """While the program runs. Says what kept its files from being saved whole, if anything did."""
        archive, began = PayloadWriter(next(self._spills)), time.monotonic()
        try:
            found = self._state()
            if not found or found == self._latest:
                return None
            if busy := open_for_writing(self._paths(found)):
                return f"{os.path.relpath(busy, self._folder)} stays open for writing"
            state.pack(archive, self._folder, found, self._streams)
            # A batch system's signal may have ended a writer halfway.
            if self._state() != found or self._supervisor.was_signalled:
                raise ArchiveError("its files change faster than they can be copied")
        except (OSError, ArchiveError) as error:
            archive.discard()
            return str(error)
        self._hand_over(archive, found, began)
        return None

    def _save(self, found: Snapshot) -> None:
        archive, began = PayloadWriter(next(self._spills)), time.monotonic()
        if self._signalled_at:
            # The program has taken so long to write its state, and will take about as long to read it again.
            began -= 2 * (began - self._signalled_at)
        try:
            state.pack(archive, self._folder, found, self._streams)
        except (OSError, ArchiveError) as error:
            # The last checkpoint stands, and the work can go on.
            archive.discard()
            self._streams[-1].write(os.fsencode(f"towline: could not save a checkpoint: {error}\n"))
        else:
            self._hand_over(archive, found, began)

    def _hand_over(self, archive: PayloadWriter, found: Snapshot, began: float) -> None:
        self._latest = found
        if self._schedule:
            self._schedule.note_cost(time.monotonic() - began, archive.size)
        if payload := archive.finish(only_tail=False):
            self._send({"checkpoint": payload, "path": archive.spill_path})

    def _state(self) -> Snapshot:
        return find_state(self._folder, self._rules.get("files"), self._before) if self._plan["has_files"] else {}

    def _paths(self, found: Snapshot) -> list[str]:
        return [os.path.join(self._folder, name + below) for name, seals in found.items() for below in seals]

    def _missing(self) -> list[str]:
        if not self._plan["requires"]:
            return []
        return [name for name in self._rules.get("files") or () if not os.path.lexists(f"{self._folder}/{name}")]


def _added(result: Result, earlier: Result) -> Result:
    result["cpu_time"] = result.get("cpu_time", 0.0) + earlier.get("cpu_time", 0.0)
    if "peak_memory" in earlier:
        result["peak_memory"] = max(earlier["peak_memory"], result.get("peak_memory", 0))
    if "peak_disk" in earlier:
        result["peak_disk"] = max(earlier["peak_disk"], result.get("peak_disk", 0))
    return result
