"""Start a slot's task, read its streams, and see all its processes end."""

from __future__ import annotations

import errno
import math
import os
import resource
import select
import shutil
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TypedDict

from towline_pilot.channel import Channel
from towline_pilot.limits import Limits
from towline_pilot.limits.allowances import memory_allowance
from towline_pilot.limits.cgroup import enter_slot_cgroup
from towline_pilot.limits.tree import Tree
from towline_pilot.limits.watch import FIRST_LOOK_SECONDS, Watch
from towline_pilot.processes import has_children, kill_children, signal_group, wake_on
from towline_wire.sync import Result

# Slurm's KILL may follow its TERM within five seconds, and the pilot has yet to report.
GRACE_SECONDS = 3.0
# A batch system signals our processes one by one, so a task may die just before its slot hears of the eviction.
_EVICTION_SKEW_SECONDS = 0.5
_EVICTION_STATUSES = (-signal.SIGTERM, -signal.SIGKILL, 128 + signal.SIGTERM, 128 + signal.SIGKILL)
_RESET_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGQUIT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


Sink = Callable[[bytes], object]


class Launch(TypedDict):
    argv: list[str]
    env: dict[str, str]
    whole_env: bool  # if not, `env` adds to the pilot's
    stdin: str | None
    merge_streams: bool
    limits: Limits


class _Usage:
    """Of a task's first process and of its orphans, each with the descendants that it waited for."""

    cpu_time = 0.0
    largest = 0

    def add(self, usage: resource.struct_rusage) -> None:
        self.cpu_time += usage.ru_utime + usage.ru_stime
        self.largest = max(self.largest, usage.ru_maxrss)


class Supervisor:
    def __init__(
        self, channel: Channel, work: str, temp: str, environment: dict[str, str], on_peek: Callable[..., None]
    ) -> None:
        self.stopping = False
        self._on_peek = on_peek
        self._channel = channel
        self._work = work
        self._temp = temp
        self._environment = {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}
        self._pilot = os.getppid()
        self._wakeup = wake_on((signal.SIGCHLD, signal.SIGTERM, signal.SIGINT), self._on_signal)
        # Pipes, not files: `echo x > /dev/stderr` would truncate a file.
        self._pipes = [os.pipe(), os.pipe()]
        self._poll = select.poll()
        for descriptor in (channel.fileno(), self._wakeup, *(reader for reader, _ in self._pipes)):
            self._poll.register(descriptor, select.POLLIN)
        self._streams: dict[int, Sink] = {}
        self._printed = 0
        self._tree = Tree()
        self._cgroup = enter_slot_cgroup(self._pilot)

    def run(self, launch: Launch, folder: str, stdout: Sink, stderr: Sink) -> Result:
        """Raises if the task cannot be started."""
        self._streams = {self._pipes[0][0]: stdout, self._pipes[1][0]: stderr}
        self._printed = 0
        os.chdir(folder)
        limits = launch["limits"]
        if self._cgroup:
            self._cgroup.limit(limits["cpus"], memory_allowance(limits["memory"]))
        try:
            result = self._supervise(self._spawn(launch), limits)
        finally:
            if self._cgroup:
                self._cgroup.lift_memory_limit()
        if "exceeded" in result:
            notice = "\n" * bool(self._printed) + f"towline: stopped this task, which {result['error']}\n"
            (stdout if launch["merge_streams"] else stderr)(notice.encode())
        return result

    def is_told_to_stop(self) -> bool:
        """For a slot that is busy with something other than its task's process."""
        self._pump(0)
        return self.stopping

    def _on_signal(self, number: int) -> None:
        if number != signal.SIGCHLD and os.getppid() == self._pilot:
            self.stopping = True
            os.kill(self._pilot, signal.SIGTERM)

    def _spawn(self, launch: Launch) -> int:
        environment = {} if launch["whole_env"] else self._environment.copy()
        environment.update((os.fsencode(name), os.fsencode(value)) for name, value in launch["env"].items())
        stdout, stderr = (writer for _, writer in self._pipes)
        # The pipes outlive tasks, and one of those may have changed their mode.
        os.set_blocking(stdout, True)
        os.set_blocking(stderr, True)
        actions: list[tuple[object, ...]] = [
            (os.POSIX_SPAWN_DUP2, stdout, 1),
            (os.POSIX_SPAWN_DUP2, stdout if launch["merge_streams"] else stderr, 2),
        ]
        if launch["stdin"]:
            os.stat(launch["stdin"])  # so that its absence is not blamed on the program
            actions.append((os.POSIX_SPAWN_OPEN, 0, launch["stdin"], os.O_RDONLY, 0))

        def spawn(path: str, argv: list[str]) -> int:
            # A group rather than a session: Pythons built for older systems, as conda's are, lack `setsid` here.
            return os.posix_spawn(path, argv, environment, file_actions=actions, setpgroup=0, setsigdef=_RESET_SIGNALS)

        program = _locate(launch["argv"][0], environment)
        try:
            return spawn(program, launch["argv"])
        except OSError as error:
            if error.errno == errno.ENOEXEC and b"\0" not in _head(program):
                return spawn("/bin/sh", ["/bin/sh", program, *launch["argv"][1:]])
            if error.errno == errno.ENOENT and os.path.exists(program):
                raise ValueError(f"this node lacks {_interpreter(program)}, which {program} needs") from None
            raise

    def _supervise(self, pid: int, limits: Limits) -> Result:
        began = time.monotonic()
        start_watch = partial(Watch, limits, pid, began, [self._work, self._temp], self._tree, self._cgroup)
        usage = _Usage()
        code, watch = self._await_end(pid, began, start_watch, usage)
        if not watch and self._cgroup and limits["memory"]:
            watch = start_watch()  # the kernel may have stopped it before our first look
        give_up_at = time.monotonic() + (0 if watch and watch.exceeded else _EVICTION_SKEW_SECONDS)
        while code in _EVICTION_STATUSES and not self.stopping and time.monotonic() < give_up_at:
            self._pump(0.05)
        result: Result = {"outcome": "stopped" if self.stopping else "exited"}
        signal_group(pid, signal.SIGTERM)
        if has_children():
            kill_children(warning=0.2)
        while self._pump(0):
            pass
        result["exit_code" if code >= 0 else "signal"] = abs(code)
        result["cpu_time"] = round(usage.cpu_time, 4)
        # A child's peak starts at its spawner's, so a value no higher than ours says nothing.
        if usage.largest > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            result["peak_memory"] = usage.largest * _RSS_UNIT
        if watch:
            watch.finish(result, self._printed)
        return result

    def _await_end(
        self, pid: int, began: float, start_watch: Callable[[], Watch], usage: _Usage
    ) -> tuple[int, Watch | None]:
        """Gives the exit status, and the watch if the task lived long enough to get one."""
        watch = None
        kill_at, look_at = math.inf, began + FIRST_LOOK_SECONDS
        while True:
            now = time.monotonic()
            if now >= look_at:
                watch = watch or start_watch()
                watch.look(self._printed)
                look_at = watch.next_look
            if kill_at == math.inf and (self.stopping or (watch and watch.exceeded)):
                signal_group(pid, signal.SIGTERM)
                kill_at = now + GRACE_SECONDS
            elif now > kill_at:
                signal_group(pid, signal.SIGKILL)
            if watch and watch.exceeded:
                watch.stop_the_leak()
            self._pump(max(0.0, look_at - time.monotonic()) if kill_at == math.inf else 0.05)
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                usage.add(ended[2])
                if ended[0] == pid:
                    return os.waitstatus_to_exitcode(ended[1]), watch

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
            else:
                self.stopping = True
        return bool(events)


def _locate(program: str, environment: dict[bytes, bytes]) -> str:
    if "/" in program:
        return program
    found = shutil.which(program, path=os.fsdecode(environment.get(b"PATH", b"")) or os.defpath)
    if found is None:
        raise ValueError(f"{program} is not on this node's PATH")
    return found


def _head(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(256)


def _interpreter(program: str) -> str:
    head = _head(program)
    if not head.startswith(b"#!"):
        return "the dynamic loader"
    line = os.fsdecode(head[2:].partition(b"\n")[0])
    return f"the interpreter {line.strip(' ')!r}"
