"""This process's descendants. It adopts their orphans, so it finds them all, and it signals no other process."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections import defaultdict
from pathlib import Path

from towline_pilot.processes import adopt_orphans


def _stat(pid):
    """Its state and its parent."""
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:2]
        return state, int(parent)
    except (OSError, ValueError):
        return b"X", 0


def _words(pid, name):
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes()).split("\0")
    except OSError:
        return []


def is_alive(pid):
    return _stat(pid)[0] not in b"ZX"


def command_of(pid):
    return " ".join(_words(pid, "cmdline")).strip()


def describe(pid):
    state, parent = _stat(pid)
    return f"{pid}, child of {parent}, in state {state.decode()}: {command_of(pid)}"


def has_variable(pid, name, value):
    return f"{name}={value}" in _words(pid, "environ")


def generations(root):
    """Its living children, then their children, and so on."""
    children = defaultdict(list)
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        state, parent = _stat(pid)
        if state not in b"ZX":
            children[parent].append(pid)
    found, parents = [], [root]
    while parents := [child for parent in parents for child in children.pop(parent, ())]:
        found.append(parents)
    return found


def descendants(root=None):
    return [pid for generation in generations(root or os.getpid()) for pid in generation]


def send(number, *pids):
    for pid in pids:
        ancestor = pid
        while ancestor and ancestor != os.getpid():
            ancestor = _stat(ancestor)[1]
        if ancestor:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


def freeze(*roots):
    """STOP them and all their descendants, also those that are being forked. Gives them all."""
    frozen = []
    while new := [pid for root in roots for pid in (root, *descendants(root)) if pid not in frozen]:
        send(signal.SIGSTOP, *new)
        frozen += new
    return frozen


class Family:
    """Starts children and reaps them, adopted ones too. Each child has a future, `ended`, for its exit status."""

    def __init__(self, logs):
        adopt_orphans()
        self._logs = logs
        self._children = {}
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    def start(self, name, argv, **options):
        log = self._logs / f"{name}.log"
        with log.open("w") as output:
            child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
        child.log, child.ended = log, asyncio.get_running_loop().create_future()
        self._children[child.pid] = child
        return child

    def end_all(self):
        while living := descendants():
            send(signal.SIGKILL, *living)
        self._reap()

    def _reap(self):
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if child := self._children.pop(reaped[0], None):
                    child.returncode = os.waitstatus_to_exitcode(reaped[1])
                    if not child.ended.cancelled():
                        child.ended.set_result(child.returncode)
