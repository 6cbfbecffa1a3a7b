"""The pilot's side: which slots may have a warm worker, and when one must go."""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

from towline_pilot.holdings import Task
from towline_pilot.staging import Staged
from towline_wire.calls import PREFIX
from towline_wire.resources import Resources

Slot = TypeVar("Slot")


def worker_key(task: Task, staged: Staged) -> str:
    """Tasks share a worker only if they are of one bundle, and would start the very same process."""
    inputs = [each for each in staged.inputs if not each[0].startswith(PREFIX)]
    command = {**task.command, "calls": None, "inputs": [(name, path) for name, _, path, _ in inputs]}
    return repr((task.owner, task.grant[0], task.resources, task.gpus, command, staged.image and staged.image.folder))


class _Worker(NamedTuple):
    key: str
    task: Task  # its latest


class Roster(Generic[Slot]):
    def __init__(self) -> None:
        self._workers: dict[Slot, _Worker] = {}

    def choose(self, idle: list[Slot], task: Task, staged: Staged) -> int:
        """The place of the slot with the task's worker, or else of one with none."""
        if not self._workers:
            return -1
        key = worker_key(task, staged) if "calls" in task.command else None
        workers = [self._workers.get(slot) for slot in idle]
        merits = [0 if worker is None else 1 if worker.key == key else -1 for worker in workers]
        return max(reversed(range(len(idle))), key=merits.__getitem__)

    def note_start(self, slot: Slot, task: Task, staged: Staged) -> None:
        if "calls" in task.command:
            self._workers[slot] = _Worker(worker_key(task, staged), task)
        else:
            self.forget(slot)

    def forget(self, slot: Slot) -> None:
        self._workers.pop(slot, None)

    def crowded_out(self, idle: list[Slot], task: Task, free: Resources) -> list[Slot]:
        """An idle worker holds its memory and its GPUs, but only until a task that starts has a use for them."""
        leaving = []
        for slot in reversed(idle) if self._workers else ():
            if worker := self._workers.get(slot):
                last = worker.task
                shares_gpu = set(last.gpus) & set(task.gpus) and last.grant[0] != task.grant[0]
                if last.owner == task.owner and last.resources.fit_in(free) and not shares_gpu:
                    free = free.less(last.resources)
                else:
                    leaving.append(slot)
                    self.forget(slot)
        return leaving
