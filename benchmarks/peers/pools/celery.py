"""Celery's prefork worker, with a deep prefetch, on a Redis that writes nothing to disk."""

import multiprocessing
import subprocess
from importlib.metadata import version
from pathlib import Path

from celery import Celery

from peers.pools import LOOPBACK, BasePool, echoes, execute, printed_by

_PORT = 6379
_PREFETCHED = 64


class Pool(BasePool):
    def start(self, slots: int) -> None:
        subprocess.Popen(["redis-server", "--bind", LOOPBACK, "--port", str(_PORT), "--save", ""])
        url = f"redis://{LOOPBACK}:{_PORT}/0"
        self._app = Celery(broker=url, backend=url)
        self._app.conf.update(worker_prefetch_multiplier=_PREFETCHED, worker_disable_rate_limits=True)
        self._execute = self._app.task(name="execute")(execute)
        argv = ["worker", f"-c{slots}", "--without-mingle", "--without-gossip", "--without-heartbeat"]
        multiprocessing.get_context("fork").Process(target=self._app.worker_main, args=(argv,)).start()

    def version(self) -> str:
        return f"{version('celery')} on Redis {printed_by('redis-server', '--version')[2].removeprefix('v=')}"

    def run(self, argv: list[str], count: int) -> None:
        self._finish([(argv,)] * count)

    def echo(self, folder: Path, count: int) -> None:
        self._finish(echoes(folder, count))

    def _finish(self, tasks: list[tuple[object, ...]]) -> None:
        with self._app.producer_or_acquire() as producer:
            results = [self._execute.apply_async(args, producer=producer) for args in tasks]
        for result in results:
            result.get()
