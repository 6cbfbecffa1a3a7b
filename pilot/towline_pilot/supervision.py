"""Start a slot's task, read its streams, and see all its processes end."""

from __future__ import annotations

import contextlib
import math
import os
import resource
import select
import signal
import sys
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Protocol, TypedDict

from towline_pilot.channel import Channel
from towline_pilot.doubts import doubt_seconds
from towline_pilot.limits import Limits
from towline_pilot.limits.allowances import memory_allowance
from towline_pilot.limits.cgroup import enter_slot_cgroup
from towline_pilot.limits.tree import Tree
from towline_pilot.limits.watch import FIRST_LOOK_SECONDS, Watch
from towline_pilot.processes import has_children, kill_children, signal_group, wake_on
from towline_pilot.spawning import spawn
from towline_pilot.stopping import GRACE_SECONDS, Manner
from towline_wire.sync import GrantId, Result

# A batch system signals our processes one by one, so a task may die just before its slot hears of the eviction.
_EVICTION_SKEW_SECONDS = 0.5
_EVICTION_STATUSES = (-signal.SIGTERM, -signal.SIGKILL, 128 + signal.SIGTERM, 128 + signal.SIGKILL)
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024

RECALL = "recall"  # the slot's line

Sink = Callable[[bytes], object]
# A job that is as the slot's latest, but for its arguments, its grant and its attempt's number.
Sequel = tuple[list[str], GrantId, int]


class Launch(TypedDict):
    argv: list[str]
    env: dict[str, str]
    whole_env: bool  # if not, `env` adds to the pilot's
    stdin: str | None
    merge_streams: bool
    limits: Limits
    manner: Manner


class Tender(Protocol):
    """Has something to do while a task runs."""

    due: float  # on the monotonic clock

    def tend(self) -> int | None:
        """May give a signal for the task."""

    def before_stop(self) -> None: ...


class _Usage:
    """Of a task's first process and of its orphans, each with the descendants that it waited for."""

    cpu_time = 0.0
    largest = 0

    def add(self, usage: resource.struct_rusage) -> None:
        self.cpu_time += usage.ru_utime + usage.ru_stime
        self.largest = max(self.largest, usage.ru_maxrss)


def _reap(pid: int, usage: _Usage) -> int | None:
    """The children that have ended, up to this one. Gives its exit status, if it is among them."""
    while (ended := os.wait4(-1, os.WNOHANG))[0]:
        usage.add(ended[2])
        if ended[0] == pid:
            return os.waitstatus_to_exitcode(ended[1])
    return None


class Supervisor:
    def __init__(
        self, channel: Channel, work: str, temp: str, environment: dict[str, str], on_peek: Callable[..., None]
    ) -> None:
        self.stopping = False
        self.was_signalled = False  # by a batch system, so the task's processes were too
        self.had_to_kill = False  # the latest task
        self.line: deque[Sequel] = deque()  # see `lines`
        self._kill_at = math.inf
        self._sent: int | None = None  # the signal that it was last sent
        self._on_peek = on_peek
        self._channel = channel
        self._work = work
        self._temp = temp
        self._environment = environment
        self._pilot = os.getppid()
        self._wakeup = wake_on((signal.SIGTERM, signal.SIGINT), self._on_signal)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        self._own_peak = 0
        # Pipes, not files: `echo x > /dev/stderr` would truncate a file.
        self._pipes = [os.pipe(), os.pipe()]
        self._poll = select.poll()
        for descriptor in (channel.fileno(), self._wakeup, *(reader for reader, _ in self._pipes)):
            self._poll.register(descriptor, select.POLLIN)
        self._streams: dict[int, Sink] = {}
        self._printed = 0
        self._stays = False  # the process has finished its task, and may take another
        self._look_at: float | None = None  # for a process that has stayed
        self._tree = Tree()
        self._cgroup = enter_slot_cgroup(self._pilot)

    def run(self, launch: Launch, folder: str, stdout: Sink, stderr: Sink, tender: Tender | None) -> Result:
        """Raises if the task cannot be started."""
        self._streams = {self._pipes[0][0]: stdout, self._pipes[1][0]: stderr}
        self._printed, self._kill_at, self._sent, self.had_to_kill = 0, math.inf, None, False
        self._look_at, self._stays = self._look_at if self._stays else None, False
        os.chdir(folder)
        limits = launch["limits"]
        if self._cgroup:
            self._cgroup.limit(limits["cpus"], memory_allowance(limits["memory"]))
        began = time.monotonic()  # before the task can write: older files count as its inputs
        try:
            result = self._supervise(self._spawn(launch), began, limits, launch["manner"], tender)
        finally:
            if self._cgroup and not self._stays:
                self._cgroup.lift_memory_limit()
        if "exceeded" in result:
            notice = "\n" * bool(self._printed) + f"towline: stopped this task, which {result['error']}\n"
            (stdout if launch["merge_streams"] else stderr)(notice.encode())
        return result

    def is_told_to_stop(self) -> bool:
        """For a slot that is busy with something other than its task's process."""
        self._pump(0)
        return self.stopping

    def pause_until(self, moment: float) -> bool:
        """Says whether it has been told to stop."""
        while not self.is_told_to_stop() and time.monotonic() < moment:
            self._pump(max(0.0, min(0.05, moment - time.monotonic())))
        return self.stopping

    def give_up_line(self) -> None:
        if self.line:
            self._channel.send({"unstarted": len(self.line)})
            self.line.clear()

    def _on_signal(self, number: int) -> None:
        if os.getppid() == self._pilot:
            self.stopping = self.was_signalled = True
            os.kill(self._pilot, signal.SIGTERM)

    def _spawn(self, launch: Launch) -> int:
        environment = launch["env"] if launch["whole_env"] else self._environment | launch["env"]
        (_, stdout), (_, stderr) = self._pipes
        # The pipes outlive tasks, and one of those may have changed their mode.
        os.set_blocking(stdout, True)
        os.set_blocking(stderr, True)
        return spawn(
            launch["argv"], environment, launch["stdin"], stdout, stdout if launch["merge_streams"] else stderr
        )

    def _supervise(self, pid: int, began: float, limits: Limits, manner: Manner, tender: Tender | None) -> Result:
        usage, code, watch = _Usage(), None, None
        if not (tender or self._cgroup):
            # For a tiny task this is all, and each further line would show in the rate.
            self._pump(FIRST_LOOK_SECONDS)
            if (code := _reap(pid, usage)) == 0 and not manner["saves"]:
                return self._clear_up(pid, code, usage)
        start_watch = partial(Watch, limits, pid, began, [self._work, self._temp], self._tree, self._cgroup)
        if code is None:
            code, watch = self._await_end(pid, began, start_watch, usage, manner, tender)
        if code is None:
            return self._leave_running(watch)
        self._on_end()
        if not watch and self._cgroup and limits["memory"]:
            watch = start_watch()  # the kernel may have stopped it before our first look
        if not (watch and watch.exceeded):
            if code in _EVICTION_STATUSES:
                self.pause_until(time.monotonic() + _EVICTION_SKEW_SECONDS)
            elif manner["saves"]:
                self.pause_until(time.monotonic() + doubt_seconds(time.monotonic() - began))
            is_patient = tender is not None or not manner["whole_group"]
            if is_patient and code < 0 and (self.stopping or -code == self._sent):
                code = self._await_orphans(pid, code, usage, manner)
        result = self._clear_up(pid, code, usage)
        if watch:
            watch.finish(result, self._printed)
        return result

    def _clear_up(self, pid: int, code: int, usage: _Usage) -> Result:
        result: Result = {"outcome": "stopped" if self.stopping else "exited"}
        # Only on Linux is whatever it left running sure to be below a child of ours.
        if has_children() or sys.platform != "linux":
            signal_group(pid, signal.SIGTERM)
            kill_children(warning=0.2)
        while self._pump(0):
            pass
        result["exit_code" if code >= 0 else "signal"] = abs(code)
        result["cpu_time"] = round(usage.cpu_time, 4)
        # A child's peak starts at its spawner's, so a value no higher than ours says nothing.
        if usage.largest > self._own_peak:
            self._own_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if usage.largest > self._own_peak:
            result["peak_memory"] = usage.largest * _RSS_UNIT
        return result

    def _leave_running(self, watch: Watch | None) -> Result:
        """For a subclass whose processes stay."""
        return {"outcome": "exited", "exit_code": 0}

    def _on_end(self) -> None:
        """For a subclass: the task's first process has ended."""

    def _await_end(
        self,
        pid: int,
        began: float,
        start_watch: Callable[[], Watch],
        usage: _Usage,
        manner: Manner,
        tender: Tender | None,
    ) -> tuple[int | None, Watch | None]:
        """Gives the exit status unless the process stays, and the watch if the task lived long enough to get one."""
        watch = None
        look_at, widen_at = min(began + FIRST_LOOK_SECONDS, self._look_at or math.inf), math.inf
        while True:
            now = time.monotonic()
            if now >= look_at:
                self.give_up_line()
                watch = watch or start_watch()
                watch.look(self._printed)
                look_at = watch.next_look
            if watch and watch.exceeded:
                if self._kill_at > now + GRACE_SECONDS:
                    signal_group(pid, signal.SIGTERM)
                    self._kill_at = now + GRACE_SECONDS
                watch.stop_the_leak()
            elif self.stopping and self._kill_at == math.inf:
                if tender:
                    tender.before_stop()
                self._send(pid, manner["signal"], manner)
                self._kill_at = time.monotonic() + manner["seconds"]
                # A shell runs its trap only once its foreground command has ended.
                widen_at = math.inf if manner["whole_group"] else self._kill_at - manner["seconds"] / 2
            elif tender and now >= tender.due and not self.stopping and (number := tender.tend()):
                self._send(pid, number, manner)
            if now > self._kill_at:
                self.had_to_kill = True
                signal_group(pid, signal.SIGKILL)
            elif now > widen_at:
                widen_at = math.inf
                signal_group(pid, manner["signal"])
            wake_at = min(look_at, tender.due) if tender else look_at
            self._pump(max(0.0, wake_at - time.monotonic()) if self._kill_at == math.inf else 0.05)
            if (code := _reap(pid, usage)) is not None:
                return code, watch
            if self._stays and not (self.stopping or (watch and watch.exceeded)):
                self._look_at = look_at
                return None, watch

    def _send(self, pid: int, number: int, manner: Manner) -> None:
        self._sent = number
        if manner["whole_group"]:
            signal_group(pid, number)
        else:
            os.kill(pid, number)

    def _await_orphans(self, pid: int, code: int, usage: _Usage, manner: Manner) -> int:
        """A wrapper script that has no trap dies of the signal that was meant for its program, which may yet save."""
        if not manner["whole_group"]:
            signal_group(pid, self._sent or manner["signal"])
        give_up_at = min(self._kill_at, time.monotonic() + manner["seconds"])
        with contextlib.suppress(ChildProcessError):
            while time.monotonic() < give_up_at:
                while (ended := os.wait4(-1, os.WNOHANG))[0]:
                    usage.add(ended[2])
                    if (status := os.waitstatus_to_exitcode(ended[1])) == manner["checkpoint_exit_code"]:
                        return status
                self._pump(0.05)
            self.had_to_kill = True
        return code

    def _pump(self, timeout: float | None) -> bool:
        """Wait for output, a signal or an order, and say whether any came."""
        events = self._poll.poll(None if timeout is None else timeout * 1000)
        for descriptor, _ in events:
            if descriptor == self._wakeup:
                os.read(descriptor, 4096)
            elif descriptor in self._streams:
                block = os.read(descriptor, 65536)
                self._printed += len(block)
                self._streams[descriptor](block)
            elif isinstance(order := self._channel.receive(), tuple):
                self._on_peek(*order)
            elif isinstance(order, list):
                self.line.extend(order)
            elif order == RECALL:
                self.give_up_line()
            else:
                self.stopping = True
        return bool(events)
