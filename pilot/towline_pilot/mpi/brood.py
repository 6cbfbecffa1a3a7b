"""The processes that a member starts, and all that descend from them."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import sys
import time
from collections.abc import Mapping

from towline_pilot.processes import adopt_orphans, children, has_children, kill_children

_GRACE_SECONDS = 2.0  # within that of the slot, which then kills us too
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


class Brood:
    def __init__(self) -> None:
        self._statuses: dict[int, asyncio.Future[int]] = {}
        adopt_orphans()
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    def start(self, argv: list[str], env: Mapping[str, str], descriptors: Mapping[int, int]) -> asyncio.Future[int]:
        """Gives the exit status as a shell would. `descriptors` maps the child's numbers to ours."""
        actions = [(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in descriptors.items()]
        # In our group, a launcher would get the slot's TERM as well as ours, and Open MPI's crashes on the second.
        pid = os.posix_spawn(argv[0], argv, env, file_actions=actions, setpgroup=0, setsigdef=_IGNORED_BY_PYTHON)
        self._statuses[pid] = asyncio.get_running_loop().create_future()
        return self._statuses[pid]

    def stop(self, status: asyncio.Future[int], number: int = signal.SIGTERM) -> None:
        """End the one process that was started with this status, and its descendants."""
        _signal_families([pid for pid, each in self._statuses.items() if each is status], number)
        if number == signal.SIGTERM:
            asyncio.get_running_loop().call_later(_GRACE_SECONDS, self.stop, status, signal.SIGKILL)

    async def end(self) -> None:
        """One TERM each, on which ranks may save their state, and then KILL."""
        asyncio.get_running_loop().remove_signal_handler(signal.SIGCHLD)
        _signal_families(children(), signal.SIGTERM)
        give_up_at = time.monotonic() + _GRACE_SECONDS
        while has_children() and time.monotonic() < give_up_at:
            await asyncio.sleep(0.01)
        kill_children()

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                code, status = os.waitstatus_to_exitcode(ended[1]), self._statuses.pop(ended[0], None)
                if status and not status.done():
                    status.set_result(code if code >= 0 else 128 - code)


def _signal_families(generation: list[int], number: int) -> None:
    parents = {}
    for name in filter(str.isdigit, os.listdir("/proc") if generation and sys.platform == "linux" else ()):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            parents[int(name)] = int(file.read().rpartition(b")")[2].split()[1])
    while generation:
        for pid in generation:
            with contextlib.suppress(OSError):
                os.kill(pid, number)
        generation = [pid for pid, parent in parents.items() if parent in generation]
