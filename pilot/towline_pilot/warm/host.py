"""A slot's side: keep a worker between tasks, under the limits of its latest."""

from __future__ import annotations

import base64
import contextlib
import json
import math
import os
import select
import signal
import time
from typing import NamedTuple, TypedDict

from towline_pilot.folders import make_empty, remove_tree
from towline_pilot.limits import Limits
from towline_pilot.limits.watch import Watch
from towline_pilot.processes import has_children, kill_children, signal_group
from towline_pilot.sandbox import CachedInput, put_in
from towline_pilot.supervision import Launch, Supervisor
from towline_wire.calls import DONE, ORDER, RESULTS, WAKE
from towline_wire.sync import Result

IDLE_SECONDS = 30.0
_EXIT_SECONDS = 0.5
_LOOK_SECONDS = 0.5
_READS_TO_EMPTY_A_PIPE = 16


class Calls(TypedDict):
    key: str  # of the worker
    order: str  # base64
    variables: dict[str, str]  # that differ between its tasks


class _Worker(NamedTuple):
    pid: int
    key: str
    limits: Limits
    wake: int
    done: int


class Host(Supervisor):
    """For a task without calls it is a plain supervisor."""

    worker: _Worker | None = None
    _calls: Calls | None = None
    _placed: frozenset[str] = frozenset()
    _answer = b""

    def make_way(self, calls: Calls | None) -> None:
        """Call before each task. Only its own worker stays."""
        if self.worker and not (calls and calls["key"] == self.worker.key and self._is_alive(self.worker)):
            self.dismiss()
        if not self.worker:
            self._placed = frozenset()
        self._calls = calls

    def stage_in(self, inputs: list[CachedInput], calls: Calls) -> None:
        """What the last task had too is still there."""
        wanted = frozenset(name for name, *_ in inputs)
        for name in (*(self._placed - wanted), ORDER, RESULTS):
            remove_tree(os.path.join(self._work, name))
        self._placed &= wanted
        for each in inputs:
            if each[0] not in self._placed:
                put_in(self._work, each)
        self._placed = wanted
        with open(os.path.join(self._work, ORDER), "xb") as file:
            file.write(base64.b64decode(calls["order"]))

    def rest(self) -> None:
        """Until the pilot has something to say. A worker that idles too long, dies or outgrows its limits goes."""
        poll = select.poll()
        poll.register(self._channel.fileno(), select.POLLIN)
        began, watch = time.monotonic(), None
        while self.worker and not poll.poll(_LOOK_SECONDS * 1000):
            limits: Limits = {**self.worker.limits, "runtime": None}
            watch = watch or Watch(limits, self.worker.pid, began, [self._work, self._temp], self._tree, self._cgroup)
            watch.look(0)
            if watch.exceeded or time.monotonic() > began + IDLE_SECONDS or not self._is_alive(self.worker):
                self.dismiss()
        if watch:
            watch.finish({"outcome": "stopped"}, 0)

    def dismiss(self) -> None:
        """End the worker and all that it started, and leave nothing of theirs for the next task."""
        if not (worker := self.worker):
            return
        self._hang_up(worker)
        give_up_at = time.monotonic() + _EXIT_SECONDS
        while self._is_alive(worker) and time.monotonic() < give_up_at:
            time.sleep(0.002)
        signal_group(worker.pid, signal.SIGTERM)
        if has_children():
            kill_children(warning=0.2)
        if has_children():  # only Linux can list them
            signal_group(worker.pid, signal.SIGKILL)
        self._read_streams(keep=False)
        if self._cgroup:
            self._cgroup.lift_memory_limit()
        make_empty(self._work)
        make_empty(self._temp)

    def _spawn(self, launch: Launch) -> int:
        if not self._calls:
            return super()._spawn(launch)
        worker = self.worker = self.worker or self._start_worker(launch, self._calls["key"])
        self._answer = b""
        self._streams[worker.done] = self._hear
        os.write(worker.wake, json.dumps(self._calls["variables"]).encode() + b"\n")
        return worker.pid

    def _start_worker(self, launch: Launch, key: str) -> _Worker:
        with contextlib.ExitStack() as if_it_fails:
            ends = []
            for path in (os.path.join(self._work, name) for name in (WAKE, DONE)):
                os.mkfifo(path, 0o600)
                ends.append(os.open(path, os.O_RDWR | os.O_NONBLOCK))
                if_it_fails.callback(os.close, ends[-1])
            worker = _Worker(super()._spawn(launch), key, launch["limits"], *ends)
            if_it_fails.pop_all()
        self._poll.register(worker.done, select.POLLIN)
        return worker

    def _hear(self, block: bytes) -> None:
        self._printed -= len(block)
        self._answer = (self._answer + block)[-100:]
        self._stays = self._answer.endswith(b"\n")

    def _leave_running(self, watch: Watch | None) -> Result:
        self._read_streams(keep=True)
        result: Result = {"outcome": "exited", "exit_code": 0}
        if watch:
            watch.finish(result, self._printed)
        result["cpu_time"] = 0.0
        with contextlib.suppress(ValueError):  # a call may write there too
            if 0 < (seconds := float(self._answer)) < math.inf:
                result["cpu_time"] = round(seconds, 4)
        return result

    def _on_end(self) -> None:
        if self.worker:
            self._hang_up(self.worker)

    def _hang_up(self, worker: _Worker) -> None:
        self.worker, self._stays = None, False
        self._poll.unregister(worker.done)
        os.close(worker.done)
        os.close(worker.wake)

    def _read_streams(self, *, keep: bool) -> None:
        """Only what is there now: a thread of the worker's may print for ever."""
        for reader, _ in self._pipes:
            poll = select.poll()
            poll.register(reader, select.POLLIN)
            for _ in range(_READS_TO_EMPTY_A_PIPE):
                if not poll.poll(0):
                    break
                block = os.read(reader, 65536)
                if keep:
                    self._printed += len(block)
                    self._streams[reader](block)

    @staticmethod
    def _is_alive(worker: _Worker) -> bool:
        try:
            return not os.waitpid(worker.pid, os.WNOHANG)[0]
        except ChildProcessError:
            return False
