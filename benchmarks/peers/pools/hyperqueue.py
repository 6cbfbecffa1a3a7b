"""HyperQueue's Python wheel, with no journal and no file that was not asked for."""

import contextlib
import multiprocessing
import signal
import sys
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hyperqueue import Client, Job
from hyperqueue.cluster import LocalCluster, WorkerConfig

from peers.pools import ECHO, FIRST_RESULT, BasePool, echoes, until

_LARGEST_JOB = 100_000  # a million would be over its limit for one message
# A script of its own, so that none of our imports counts against it.
_FIRST_SCRIPT = f"""
from hyperqueue import Job
from hyperqueue.cluster import LocalCluster, WorkerConfig

with LocalCluster(worker_config=WorkerConfig(cores=2)) as cluster:
    client, job = cluster.client(), Job()
    job.program([{ECHO!r}, "0"], stdout={FIRST_RESULT!r}, stderr=None)
    client.wait_for_jobs([client.submit(job)])
"""


class Pool(BasePool):
    def start(self, slots: int) -> None:
        """The server and the worker each get a process, as under `hq`."""
        folder, forks = Path(tempfile.mkdtemp()), multiprocessing.get_context("fork")
        is_up = forks.Event()
        server = forks.Process(target=_serve, args=(folder, is_up))
        server.start()
        is_up.wait()
        if slots:
            forks.Process(target=_work, args=(folder, slots)).start()
        self.server, self._client = server.pid, Client(folder)

    def version(self) -> str:
        return version("hyperqueue")

    def run(self, argv: list[str], count: int) -> None:
        self._finish(self._submit([(argv, None)] * count), count)

    def echo(self, folder: Path, count: int) -> None:
        self._finish(self._submit(echoes(folder, count)), count)

    def queue(self, count: int) -> None:
        for first in range(0, count, _LARGEST_JOB):
            self._submit(([ECHO, str(number)], None) for number in range(first, min(first + _LARGEST_JOB, count)))

    @contextlib.contextmanager
    def first_command(self, folder: Path, has_server: bool) -> Iterator[list[str]]:
        yield [sys.executable, "-c", _FIRST_SCRIPT]

    def _submit(self, tasks: Iterable[tuple[list[str], str | None]]) -> int:
        job = Job()
        for argv, output in tasks:
            job.program(argv, stdout=output, stderr=None)
        return self._client.submit(job).id

    def _finish(self, job: int, count: int) -> None:
        until(partial(self._has_ended, job), 0.0003 if count == 1 else 0.01)

    def _has_ended(self, job: int) -> bool:
        """One query. The wheel's own wait would sleep a second between two."""

        def leave_if_running(jobs: dict[int, Any]) -> None:
            if not jobs[job]["completed"]:
                raise InterruptedError

        try:
            failed = self._client.connection.wait_for_jobs([job], leave_if_running)
        except InterruptedError:
            return False
        if failed:
            raise RuntimeError(f"tasks of job {job} failed")
        return True


def _serve(folder: Path, is_up: Any) -> None:
    with LocalCluster(str(folder)):
        is_up.set()
        signal.pause()


def _work(server: Path, slots: int) -> None:
    """The wheel has no lone worker, so a spare cluster's is aimed at the real server."""
    spare = Path(tempfile.mkdtemp())
    with LocalCluster(str(spare)) as cluster:
        (spare / "hq-current").unlink()
        (spare / "hq-current").symlink_to((server / "hq-current").resolve())
        cluster.start_worker(WorkerConfig(cores=slots))
        signal.pause()
