"""Dask distributed, with a worker process for each core, tasks sent by `map`, and no dashboard."""

import os
import subprocess
from importlib.metadata import version
from pathlib import Path

from distributed import Client

from peers.pools import LOOPBACK, BasePool, echoes, execute

_WORKERS = 2
_ADDRESS = f"tcp://{LOOPBACK}:8786"
_PUSHED = {
    "DASK_DISTRIBUTED__SCHEDULER__WORKER_SATURATION": "inf",
    "DASK_DISTRIBUTED__SCHEDULER__WORK_STEALING": "False",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}


class Pool(BasePool):
    def start(self, slots: int) -> None:
        common = ["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
        subprocess.Popen(["dask", "scheduler", *common])
        for _ in range(_WORKERS):
            subprocess.Popen(["dask", "worker", _ADDRESS, "--no-nanny", f"--nthreads={slots // _WORKERS}", *common])
        self._client = Client(_ADDRESS, timeout=120)
        self._client.wait_for_workers(_WORKERS)

    def version(self) -> str:
        return version("distributed")

    def run(self, argv: list[str], count: int) -> None:
        self._client.gather(self._client.map(execute, [argv] * count, pure=False))

    def echo(self, folder: Path, count: int) -> None:
        self._client.gather(self._client.map(execute, *zip(*echoes(folder, count), strict=True), pure=False))


class PushedPool(Pool):
    """Without queuing in the scheduler, work stealing or the profiler."""

    def start(self, slots: int) -> None:
        os.environ.update(_PUSHED)
        super().start(slots)
