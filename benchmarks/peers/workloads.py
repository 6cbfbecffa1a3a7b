"""What is timed, inside one peer's namespaces. A task that fails, or an output that is wrong, ends the benchmark."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from peers.pools import FIRST_RESULT, BasePool, until

TRUE = ["/bin/true"]
NAP_SECONDS = 0.1

_TRIPS = 15
_IDLE_SECONDS = 0.05  # any sooner, and HyperQueue's scheduler would hold the task back


def start(pool: BasePool, slots: int) -> str:
    """Gives its version, once every slot has had a task."""
    pool.start(slots)
    if slots:
        pool.run(["/bin/sleep", "0.3"], slots)
    return pool.version()


def spawn(pool: BasePool, count: int) -> float:
    """Tasks a second."""
    return count / _timed(partial(pool.run, TRUE, count))


def files(pool: BasePool, count: int) -> float:
    """Tasks a second, each of which prints its number into a file here."""
    # The folder stays until the end: a file system is slow to make files where many have just been deleted.
    folder = Path(tempfile.mkdtemp())
    seconds = _timed(partial(pool.echo, folder, count))
    if {path.name: path.read_text() for path in folder.iterdir()} != {f"{n}.txt": f"{n}\n" for n in range(count)}:
        raise RuntimeError(f"the outputs in {folder} are not those of {count} tasks")
    os.sync()  # or the next peer would pay for these
    return count / seconds


def fill(pool: BasePool, count: int, slots: int) -> float:
    """The share of the slots' time that went to the tasks."""
    return count * NAP_SECONDS / slots / _timed(partial(pool.run, ["/bin/sleep", str(NAP_SECONDS)], count))


def trip(pool: BasePool) -> float:
    """Milliseconds for one task in an idle pool."""
    trips = []
    for _ in range(_TRIPS):
        time.sleep(_IDLE_SECONDS)
        trips.append(_timed(partial(pool.run, TRUE, 1)))
    return 1000 * statistics.median(trips)


def cold(pool: BasePool, has_server: bool) -> float:
    """Seconds from the start of a new process until its one task's output is here."""
    folder = Path(tempfile.mkdtemp())
    result = folder / FIRST_RESULT
    with pool.first_command(folder, has_server) as argv:
        began = time.perf_counter()
        with subprocess.Popen(argv, cwd=folder) as process:
            until(lambda: process.poll() is not None or (result.exists() and result.stat().st_size), 0.002)
            seconds = time.perf_counter() - began
    if process.returncode or result.read_text() != "0\n":
        raise RuntimeError(f"{argv} failed")
    return seconds


def calls(pool: BasePool, count: int) -> float:
    """Calls a second of a function that does nothing."""
    return count / _timed(partial(pool.call, count))


def queue(pool: BasePool, count: int) -> tuple[float, float]:
    """Seconds to queue tasks that differ in one argument, and the server's peak memory in MB. For no slots."""
    seconds = _timed(partial(pool.queue, count))
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pool.server}/status").read_text().splitlines())
    return seconds, int(status["VmHWM"].split()[0]) / 1024


def _timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
