"""Parsl's HighThroughputExecutor, with prefetch on, and its log and its encryption off."""

import shlex
from collections.abc import Iterable
from concurrent.futures import Future
from importlib.metadata import version
from pathlib import Path

import parsl
from parsl.providers import LocalProvider

from peers.pools import LOOPBACK, BasePool, echoes, execute, until

_PREFETCHED = 64
_LONGEST_PAUSE_SECONDS = 3600


class Pool(BasePool):
    def start(self, slots: int) -> None:
        executor = parsl.HighThroughputExecutor(
            address=LOOPBACK,
            max_workers_per_node=slots,
            cores_per_worker=0.01,
            prefetch_capacity=_PREFETCHED,
            encrypted=False,
            heartbeat_threshold=_LONGEST_PAUSE_SECONDS,
            provider=LocalProvider(init_blocks=1, min_blocks=1, max_blocks=1),
        )
        parsl.load(parsl.Config([executor], usage_tracking=0, initialize_logging=False, strategy="none"))
        until(lambda: sum(manager["worker_count"] for manager in executor.connected_managers()) >= slots, 0.05)
        self._bash, self._noop = parsl.bash_app(_command_line), parsl.python_app(_noop)

    def version(self) -> str:
        return version("parsl")

    def run(self, argv: list[str], count: int) -> None:
        _finish(self._execute(argv) for _ in range(count))

    def echo(self, folder: Path, count: int) -> None:
        _finish(self._execute(*task) for task in echoes(folder, count))

    def call(self, count: int) -> None:
        _finish(self._noop() for _ in range(count))

    def _execute(self, argv: list[str], output: str | None = None) -> Future[None]:
        return self._bash(shlex.join(argv), stdout=output)


class PushedPool(Pool):
    """A `python_app` starts the program, which spares it the shell of a `bash_app`."""

    def start(self, slots: int) -> None:
        self._execute = parsl.python_app(execute)
        super().start(slots)


def _command_line(line: str, stdout: str | None = None) -> str:
    return line


def _noop() -> None:
    pass


def _finish(futures: Iterable[Future[None]]) -> None:
    for future in list(futures):
        future.result()
