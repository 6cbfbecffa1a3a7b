"""Set and restore the clocks of a pilot's tasks, in order, on one thread, since either can take seconds."""

from __future__ import annotations

import os
import queue
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial

from towline_pilot.clocks.hold import ClockError, Hold
from towline_pilot.clocks.locks import Locks, records_folder
from towline_pilot.clocks.steps import Step, why_no_step
from towline_pilot.errands import Inbox
from towline_pilot.holdings import Task
from towline_pilot.log import log
from towline_wire.sync import GrantId, Result

# Slurm allows a job 40,000 steps by default, and MPI tasks need some too.
_MOST_STEPS = 10_000
_CLOSING_SECONDS = 20.0


class Clocks:
    def __init__(
        self, inbox: Inbox, uuids: Mapping[str, str], folder: str, environ: Mapping[str, str], *, allowed: bool
    ) -> None:
        self.pids: set[int] = set()  # of the pilot's children that hold clocks
        self._inbox, self._uuids, self._folder, self._environ, self._allowed = inbox, uuids, folder, environ, allowed
        self._chores: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._unreleased: set[GrantId] = set()
        self._restoring = Counter[str]()  # by GPU
        self._outcomes: dict[GrantId, Result] = {}
        # These belong to the thread.
        self._holds: dict[GrantId, Hold] = {}
        self._refusals: dict[str, ClockError] = {}  # the lasting ones, by way
        self._steps = 0

    def delays(self, task: Task) -> bool:
        """Whether it must be prepared for, or may start at once."""
        return bool(task.gpu_clock) or any(self._restoring[gpu] for gpu in task.gpus)

    def prepare(self, task: Task, start: Callable[[], None]) -> None:
        """Calls `start` on the pilot's loop, once the task's GPUs are at its clock or at their own."""

        def conclude(outcome: Result) -> None:
            if task.grant in self._unreleased:
                self._outcomes[task.grant] = outcome
            start()

        if task.gpu_clock:
            self._unreleased.add(task.grant)
        self._queue(lambda: self._inbox.post(conclude, self._hold(task) if task.gpu_clock else Result()))

    def release(self, task: Task) -> None:
        def restore() -> None:
            if hold := self._holds.pop(task.grant, None):
                hold.release()
            self._inbox.post(self._restoring.subtract, task.gpus)

        if task.grant in self._unreleased:
            self._unreleased.remove(task.grant)
            self._restoring.update(task.gpus)
            self._queue(restore)

    def report(self, task: Task, result: Result) -> None:
        result.update(self._outcomes.pop(task.grant, {}))

    def close(self) -> None:
        """What is still held after this is restored as the pilot's process ends, by Slurm or by the guardian."""
        if self._thread.ident:
            self._chores.put(None)
            self._thread.join(_CLOSING_SECONDS)

    def _queue(self, chore: Callable[[], None]) -> None:
        self._chores.put(chore)
        if not self._thread.ident:
            self._thread.start()

    def _serve(self) -> None:
        for chore in iter(self._chores.get, None):
            try:
                chore()
            except OSError as error:
                log(f"trouble with a GPU's clock: {error}")
        for hold in self._holds.values():
            hold.release()

    def _hold(self, task: Task) -> Result:
        if not self._allowed:
            return {"clock_refusal": "its pilot was started while the site had no gpu_clocks = true"}
        if task.gpu_share < 1 or any(gpu.startswith("MIG-") for gpu in task.gpus):
            return {"clock_refusal": "it has only a part of a GPU"}
        ways: dict[str, Callable[[], Hold]] = {"nvml": partial(self._lock, task)}
        if "SLURM_JOB_ID" in self._environ:
            ways["slurm"] = partial(self._start_step, task)
        causes = []
        for name, way in ways.items():
            try:
                if name in self._refusals:
                    raise ClockError(str(self._refusals[name]))
                hold = self._holds[task.grant] = way()
                return {"gpu_clock": hold.clock}
            except (ClockError, OSError) as error:
                if isinstance(error, ClockError) and error.is_lasting:
                    self._refusals[name] = error
                causes.append(str(error))
        return {"clock_refusal": "; ".join(causes)}

    def _lock(self, task: Task) -> Hold:
        if not all(gpu in self._uuids for gpu in task.gpus):
            raise ClockError("nvidia-smi does not list its GPU")
        return Locks(records_folder(self._environ), [self._uuids[gpu] for gpu in task.gpus], task.gpu_clock)

    def _start_step(self, task: Task) -> Hold:
        if cause := why_no_step(self._environ, len(task.gpus)):
            raise ClockError(cause)
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise ClockError("its Slurm job has few steps left")
        pipe = os.path.join(self._folder, f"clock{self._steps}")
        return Step(pipe, self._environ, len(task.gpus), task.gpu_clock, self.pids)
