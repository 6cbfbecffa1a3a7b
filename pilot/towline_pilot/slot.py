"""A slot: a child of the pilot that runs one task at a time.

It adopts its task's orphans, so it knows exactly which processes are that task's, and it keeps copying and hashing
out of the pilot's loop.
"""

from __future__ import annotations

import contextlib
import errno
import os
import resource
import select
import shutil
import signal
import sys
import time
from typing import TypedDict

from towline_pilot.channel import Channel
from towline_pilot.folders import make_empty
from towline_pilot.payloads import PayloadWriter
from towline_pilot.processes import adopt_orphans, has_children, kill_children, signal_group, wake_on
from towline_pilot.sandbox import Snapshot, collect, stage_in
from towline_wire.sync import Result

STOP = "stop"
# Slurm's KILL may follow its TERM within five seconds, and the pilot has yet to report.
GRACE_SECONDS = 3.0
# A batch system signals our processes one by one, so a task may die just before its slot hears of the eviction.
_EVICTION_SKEW_SECONDS = 0.5
_EVICTION_STATUSES = (-signal.SIGTERM, -signal.SIGKILL, 128 + signal.SIGTERM, 128 + signal.SIGKILL)
_RESET_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGQUIT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Job(TypedDict):
    argv: list[str]
    env: dict[str, str]
    whole_env: bool  # if not, `env` adds to the pilot's
    inputs: list[tuple[str, str, str]]
    stdin: str | None
    merge_streams: bool
    outputs: list[str] | None
    folder: str | None
    spill: str  # the start of the paths for large outputs


class Report(TypedDict):
    result: Result
    spilled: list[tuple[str, int, str]]  # digest, size and path of what must be uploaded
    stderr_tail: bytes
    ended_at: float  # when the task's process did, on the monotonic clock


class Slot:
    def __init__(self, channel: Channel, work: str, temp: str, environment: dict[str, str]) -> None:
        self._channel = channel
        self._work = work
        self._temp = temp
        self._environment = {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}
        self._pilot = os.getppid()
        self._stopping = False
        self._wakeup = wake_on((signal.SIGCHLD, signal.SIGTERM, signal.SIGINT), self._on_signal)
        # Pipes, not files: `echo x > /dev/stderr` would truncate a file.
        self._pipes = [os.pipe(), os.pipe()]
        self._poll = select.poll()
        for descriptor in (channel.fileno(), self._wakeup, *(reader for reader, _ in self._pipes)):
            self._poll.register(descriptor, select.POLLIN)
        self._streams: dict[int, PayloadWriter] = {}

    def serve(self) -> int:
        adopt_orphans()
        with contextlib.suppress(EOFError):
            while True:
                make_empty(self._work)
                make_empty(self._temp)
                while (job := self._channel.receive()) == STOP:
                    pass
                self._stopping = False
                self._channel.send(self._run(job))
        kill_children()
        return 0

    def _on_signal(self, number: int) -> None:
        if number != signal.SIGCHLD and os.getppid() == self._pilot:
            self._stopping = True
            os.kill(self._pilot, signal.SIGTERM)

    def _run(self, job: Job) -> Report:
        began = ended_at = time.monotonic()
        stdout, stderr, files = (PayloadWriter(job["spill"] + suffix) for suffix in (".out", ".err", ".files"))
        self._streams = {self._pipes[0][0]: stdout, self._pipes[1][0]: stderr}
        result: Result = {"outcome": "error"}
        doing = "put its inputs in place"
        try:
            before = stage_in(self._work, job["inputs"]) if job["inputs"] else {}
            doing = "start"
            result = self._supervise(self._spawn(job))
            ended_at, doing = time.monotonic(), "keep its output"
            if result["outcome"] == "exited" and not job["folder"]:
                self._collect(job, before, files, result)
        except Exception as error:  # the task fails with its cause, and the slot lives on
            result["error"] = f"could not {doing}: {self._explain(error)}"
            files.discard()
        spilled = self._add_payloads(result, stdout=stdout, stderr=stderr, files=files)
        result["runtime"] = round(time.monotonic() - began, 5)
        tail = (stdout if job["merge_streams"] else stderr).tail
        return {"result": result, "spilled": spilled, "stderr_tail": tail, "ended_at": ended_at}

    def _add_payloads(self, result: Result, **writers: PayloadWriter) -> list[tuple[str, int, str]]:
        spilled = []
        for name, writer in writers.items():
            # A stopped task will run again or is unwanted, and there may be only seconds left for uploads.
            payload = writer.finish(only_tail=result["outcome"] == "stopped")
            if writer.error:
                result["error"] = f"could not keep its output: {self._explain(writer.error)}"
            if payload:
                result[name] = payload  # type: ignore[literal-required]
                if "digest" in payload:
                    spilled.append((payload["digest"], writer.size, writer.spill_path))
        return spilled

    def _explain(self, error: Exception) -> str:
        if not (isinstance(error, OSError) and error.strerror):
            return str(error)
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            scratch = os.path.dirname(os.path.dirname(self._work))
            return f"{scratch} is full; set `scratch` in the site file, or TMPDIR, to where twice the outputs fit"
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror

    def _collect(self, job: Job, before: Snapshot, files: PayloadWriter, result: Result) -> None:
        if not job["outputs"] and not os.listdir(self._work):
            return
        missing, left_behind = collect(self._work, job["outputs"], before, files.write)
        if files.error:
            raise files.error
        if left_behind:
            result["left_behind"] = left_behind
        if missing and result.get("exit_code") == 0:
            result["error"] = f"did not create the declared output {', '.join(missing)}"

    def _spawn(self, job: Job) -> int:
        environment = {} if job["whole_env"] else self._environment.copy()
        environment.update((os.fsencode(name), os.fsencode(value)) for name, value in job["env"].items())
        os.chdir(job["folder"] or self._work)
        stdout, stderr = (writer for _, writer in self._pipes)
        # The pipes outlive tasks, and one of those may have changed their mode.
        os.set_blocking(stdout, True)
        os.set_blocking(stderr, True)
        actions: list[tuple[object, ...]] = [
            (os.POSIX_SPAWN_DUP2, stdout, 1),
            (os.POSIX_SPAWN_DUP2, stdout if job["merge_streams"] else stderr, 2),
        ]
        if job["stdin"]:
            os.stat(job["stdin"])  # so that its absence is not blamed on the program
            actions.append((os.POSIX_SPAWN_OPEN, 0, job["stdin"], os.O_RDONLY, 0))

        def spawn(path: str, argv: list[str]) -> int:
            # A group rather than a session: Pythons built for older systems, as conda's are, lack `setsid` here.
            return os.posix_spawn(path, argv, environment, file_actions=actions, setpgroup=0, setsigdef=_RESET_SIGNALS)

        program = _locate(job["argv"][0], environment)
        try:
            return spawn(program, job["argv"])
        except OSError as error:
            if error.errno == errno.ENOEXEC and b"\0" not in _head(program):
                return spawn("/bin/sh", ["/bin/sh", program, *job["argv"][1:]])
            if error.errno == errno.ENOENT and os.path.exists(program):
                raise ValueError(f"this node lacks {_interpreter(program)}, which {program} needs") from None
            raise

    def _supervise(self, pid: int) -> Result:
        kill_at = None
        while True:
            if self._stopping and kill_at is None:
                signal_group(pid, signal.SIGTERM)
                kill_at = time.monotonic() + GRACE_SECONDS
            elif kill_at is not None and time.monotonic() > kill_at:
                signal_group(pid, signal.SIGKILL)
            self._pump(None if kill_at is None else 0.1)
            ended, status, usage = os.wait4(-1, os.WNOHANG)
            while ended not in (0, pid):
                ended, status, usage = os.wait4(-1, os.WNOHANG)
            if ended:
                break
        code = os.waitstatus_to_exitcode(status)
        give_up_at = time.monotonic() + _EVICTION_SKEW_SECONDS
        while code in _EVICTION_STATUSES and not self._stopping and time.monotonic() < give_up_at:
            self._pump(0.05)
        result: Result = {"outcome": "stopped" if self._stopping else "exited"}
        signal_group(pid, signal.SIGTERM)
        if has_children():
            kill_children(warning=0.2)
        while self._pump(0):
            pass
        result["exit_code" if code >= 0 else "signal"] = abs(code)
        result["cpu_time"] = round(usage.ru_utime + usage.ru_stime, 4)
        # A child's peak starts at its spawner's, so a value no higher than ours says nothing.
        if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            result["peak_memory"] = usage.ru_maxrss * _RSS_UNIT
        return result

    def _pump(self, timeout: float | None) -> bool:
        """Wait for output, a signal or an order, and say whether any came."""
        events = self._poll.poll(None if timeout is None else timeout * 1000)
        for descriptor, _ in events:
            if descriptor == self._wakeup:
                os.read(descriptor, 4096)
            elif descriptor in self._streams:
                self._streams[descriptor].write(os.read(descriptor, 65536))
            else:
                self._channel.receive()
                self._stopping = True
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
