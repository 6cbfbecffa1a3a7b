"""TaskVine as it comes, since its manual warns against tuning. Outputs come over its connection, as Towline's do."""

import os
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

import ndcctools.taskvine as vine

from peers.pools import LOOPBACK, BasePool, echoes, printed_by

_PORT = 9123


class Pool(BasePool):
    _PREFIX = ""

    def start(self, slots: int) -> None:
        env = dict(os.environ)  # the manager exports its range of ports, which would break the worker
        self._manager = vine.Manager(port=_PORT)  # without a name it tells no catalog
        subprocess.Popen(
            ["vine_worker", f"--cores={slots}", f"--catalog={LOOPBACK}:9097", LOOPBACK, str(_PORT)], env=env
        )

    def version(self) -> str:
        return printed_by("vine_worker", "--version")[2]

    def run(self, argv: list[str], count: int) -> None:
        for _ in range(count):
            self._submit(argv)
        for _ in self._ended(count):
            pass

    def echo(self, folder: Path, count: int) -> None:
        paths = {self._submit(argv): Path(path) for argv, path in echoes(folder, count)}
        for task in self._ended(count):
            paths[task.id].write_text(task.std_output)

    def _submit(self, argv: list[str]) -> int:
        task = vine.Task(self._PREFIX + shlex.join(argv))
        task.set_cores(1)
        return self._manager.submit(task)

    def _ended(self, count: int) -> Iterator[vine.Task]:
        while count:
            if task := self._manager.wait(5):
                if not task.successful():
                    raise RuntimeError(f"a task failed: {task.result}")
                count -= 1
                yield task


class PushedPool(Pool):
    """Its worker gets tasks ahead, and their shell forks no child."""

    _PREFIX = "exec "

    def start(self, slots: int) -> None:
        super().start(slots)
        self._manager.tune("resource-submit-multiplier", 10)
