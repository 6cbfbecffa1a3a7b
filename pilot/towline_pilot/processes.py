"""Keep hold of every descendant, also those that detach themselves."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Collection, Iterable

_PR_SET_CHILD_SUBREAPER = 36
_SWEEP_SECONDS = 10.0
_AUTOGROUP_TRIES = 100


def adopt_orphans() -> None:
    """Make orphaned descendants children of this process. Only Linux can."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def lower_priority() -> None:
    """To the lowest, for this process and all that it starts."""
    os.setpriority(os.PRIO_PROCESS, 0, 19)
    # Linux may share the CPUs between sessions first, and each has a priority of its own.
    os.setsid()
    for _ in range(_AUTOGROUP_TRIES):
        try:
            with open("/proc/self/autogroup", "wb", buffering=0) as group:
                group.write(b"19")
        except BlockingIOError:  # the kernel allows ten such changes a second
            time.sleep(0.1)
            continue
        except OSError:
            pass
        return


def fork(main: Callable[[], int]) -> int:
    """Run `main` in a child that never returns to the caller's code, and give its process id."""
    pid = os.fork()
    if pid:
        return pid
    status = 70
    try:
        status = main()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def wake_on(signals: Iterable[int], handler: Callable[[int], object]) -> int:
    """Handle the signals, and give a descriptor that turns readable on each, so that a poll never misses one."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in signals:
        signal.signal(number, lambda number, frame: handler(number))
    return reader


def has_children() -> bool:
    """Reap the children that have ended, and say whether any other is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def kill_children(spare: Collection[int] = (), *, warning: float = 0.0) -> None:
    """Kill children until none is left: each death hands us that child's own children.

    For `warning` seconds they get TERM instead, on which helpers such as FUSE daemons clean up after themselves.
    """
    began = time.monotonic()
    # A process stuck in the kernel, on a dead file server say, must not hold the pilot too.
    while time.monotonic() - began < _SWEEP_SECONDS:
        doomed = [pid for pid in children() if pid not in spare]
        if not doomed:
            return
        number = signal.SIGTERM if time.monotonic() - began < warning else signal.SIGKILL
        for pid in doomed:
            with contextlib.suppress(OSError):
                os.kill(pid, number)
        time.sleep(0.002)
        for pid in doomed:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)


def signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(leader, number)


def children() -> list[int]:
    if sys.platform != "linux":
        return []
    me = str(os.getpid()).encode()
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and _parent_of(name) == me]


def _parent_of(pid: str) -> bytes | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            # The name in parentheses may hold anything; the state and the parent follow it.
            return file.read().rpartition(b")")[2].split()[1]
    except (OSError, IndexError):
        return None
