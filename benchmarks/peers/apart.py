"""Run one peer in namespaces of its own.

Some listen on every address, so each gets a network with only loopback. When its first process ends, so do all others.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from peers.installing import FOLDER, programs_for

_PATIENCE_SECONDS = 300
_NAMESPACES = ("--net", "--pid", "--fork", "--mount-proc", "--kill-child")


class Apart:
    """The other end is `peers.inside`."""

    def __init__(self, peer: str, process: subprocess.Popen[bytes], log: Path) -> None:
        self._peer = peer
        self._process = process
        self._log = log

    def ask(self, function: str, *args: object) -> Any:
        """Call a function of `peers.workloads` in there."""
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps([function, *args]).encode() + b"\n")
        if not select.select([self._process.stdout], [], [], _PATIENCE_SECONDS)[0]:
            raise self._failure(f"took over {_PATIENCE_SECONDS} seconds for {function}")
        if not (line := self._process.stdout.readline()):
            raise self._failure(f"failed in {function}")
        return json.loads(line)

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        for pid in _descendants(self._process.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def _failure(self, what: str) -> SystemExit:
        return SystemExit(f"{self._log.read_text(errors='replace')[-3000:]}\n{self._peer} {what}; its log is above")


@contextlib.contextmanager
def apart(peer: str) -> Iterator[Apart]:
    """This takes root, or user namespaces."""
    programs = programs_for(peer)
    FOLDER.mkdir(parents=True, exist_ok=True)
    # Not in /tmp, which may be in memory, where a flush costs nothing.
    with tempfile.TemporaryDirectory(prefix="run-", dir=FOLDER, ignore_cleanup_errors=True) as folder:
        path = os.pathsep.join([*map(str, programs), "/usr/sbin", "/usr/bin", "/sbin", "/bin"])
        env = {"PATH": path, "HOME": folder, "TMPDIR": folder, "PYTHONPATH": str(Path(__file__).resolve().parents[1])}
        argv = ["unshare", *(["--map-root-user"] if os.geteuid() else []), *_NAMESPACES]
        argv += ["sh", "-c", 'ip link set lo up && "$@"; exit', "sh", "python", "-m", "peers.inside", peer]
        log, pipes = Path(folder, "log"), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with log.open("wb") as errors, subprocess.Popen(argv, cwd=folder, env=env, stderr=errors, **pipes) as process:
            try:
                yield Apart(peer, process, log)
            finally:
                # `unshare` then waits until the kernel has ended the rest.
                for first in _descendants(process.pid)[:1]:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(first, signal.SIGKILL)


def _descendants(root: int) -> list[int]:
    """Parents come before their children."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            children.setdefault(int(stat.read_bytes().rpartition(b")")[2].split()[1]), []).append(int(stat.parent.name))
    found = children.pop(root, [])
    for pid in found:
        found += children.pop(pid, [])
    return found
