"""Run PRE and POST scripts, here on the submitter's side."""

import contextlib
import errno
import heapq
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from typing import IO, NamedTuple

from towline._warnings import warn
from towline_core.dag.model import Script
from towline_core.dag.scope import LiveNode

_MOST_AT_ONCE = 20
_LEAST_DEFERRAL_SECONDS = 0.1
_LEAST_POLL_SECONDS = 0.005
_TAIL_BYTES = 2000
_NOT_STARTED = 127  # as from a shell
_FIXES = {
    errno.EACCES: "Make it executable, with chmod +x.",
    errno.ENOEXEC: "Start it with a line such as #!/bin/sh.",
    errno.ENOENT: "Its path starts in the node's folder. Check that, and its #! line, which must not end in CR.",
}


class _Running(NamedTuple):
    script: Script
    process: subprocess.Popen[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]
    started: float


class Scripts:
    def __init__(self, bundle: int) -> None:
        self._bundle = bundle
        self._queue: list[tuple[float, int, LiveNode]] = []  # by the time from which each may start
        self._queued: set[LiveNode] = set()
        self._arrivals = count()
        self._running: dict[LiveNode, _Running] = {}

    def __len__(self) -> int:
        return len(self._queued) + len(self._running)

    def next_look(self) -> float:
        """When to call `tend` again. The longer a script has run, the less an instant matters."""
        now = time.monotonic()
        times = [now + _LEAST_POLL_SECONDS + (now - each.started) / 4 for each in self._running.values()]
        has_room = self._queue and len(self._running) < _MOST_AT_ONCE
        return min([*times, self._queue[0][0] if has_room else math.inf])

    def add(self, live: LiveNode, delay: float = 0.0) -> None:
        self._queued.add(live)
        heapq.heappush(self._queue, (time.monotonic() + delay, next(self._arrivals), live))

    def tend(self) -> Iterator[tuple[LiveNode, int, str | None]]:
        """Start those that are due. Gives those that have ended, with what each returned and why it failed."""
        for live, running in list(self._running.items()):
            if live in self._running and (returned := running.process.poll()) is not None:
                output = _collect(live, self._running.pop(live), returned)
                if running.script.defer and returned == running.script.defer[0]:
                    self.add(live, max(running.script.defer[1], _LEAST_DEFERRAL_SECONDS))
                else:
                    how = f"exited with status {returned}" if returned > 0 else f"was killed by signal {-returned}"
                    yield live, returned, f"{_named(live, running.script)} {how}\n{output}" if returned else None
        while self._queue and self._queue[0][0] <= time.monotonic() and len(self._running) < _MOST_AT_ONCE:
            live = heapq.heappop(self._queue)[2]
            if live in self._queued and (script := live.script):
                self._queued.remove(live)
                try:
                    self._running[live] = self._start(live, script)
                except OSError as error:
                    fix = _FIXES.get(error.errno or 0, "")
                    yield live, _NOT_STARTED, f"{_named(live, script)} did not start: {error.strerror}\n{fix}"

    def stop(self, live: LiveNode) -> None:
        self._queued.discard(live)
        if running := self._running.pop(live, None):
            with contextlib.suppress(OSError):
                if sys.platform == "win32":
                    running.process.kill()
                else:
                    os.killpg(running.process.pid, signal.SIGKILL)
            _collect(live, running, running.process.wait())

    def close(self) -> None:
        for live in list(self._running):
            self.stop(live)

    def _start(self, live: LiveNode, script: Script) -> _Running:
        with contextlib.ExitStack() as files:
            stdout, stderr = (files.enter_context(tempfile.TemporaryFile()) for _ in range(2))
            process = subprocess.Popen(
                live.script_words(script, self._bundle),
                cwd=live.folder,
                env={**os.environ, **live.scope.environment, "PWD": str(live.folder)},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,  # so that Ctrl-C is no failure of the script's, and its children can be ended
            )
            files.pop_all()
        return _Running(script, process, stdout, stderr, time.monotonic())


def _named(live: LiveNode, script: Script) -> str:
    return f"its {'PRE' if script is live.node.pre else 'POST'} script {script.words[0]}"


def _collect(live: LiveNode, running: _Running, returned: int) -> str:
    """Gives its last words."""
    with running.stdout, running.stderr:
        if running.script.debug:
            _add_to_debug_file(live, running, returned, *running.script.debug)
        return _tail(running.stderr) or _tail(running.stdout)


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
    return file.read(_TAIL_BYTES).decode(errors="replace").strip()


def _add_to_debug_file(live: LiveNode, running: _Running, returned: int, name: str, which: str) -> None:
    banner = f"*** {time.strftime('%F %T')} node {live.full_name}: {_named(live, running.script)} returned {returned}\n"
    try:
        with open(live.folder / name, "ab") as file:
            file.write(banner.encode())
            for kind, stream in (("STDOUT", running.stdout), ("STDERR", running.stderr)):
                stream.seek(0)
                file.writelines(stream if which in (kind, "ALL") else ())
    except OSError as error:
        warn(f"{running.script.place}: cannot write {name}: {error.strerror}")
