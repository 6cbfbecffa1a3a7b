"""Share out the meters' readings among tasks. No I/O, and nothing is done as a task starts.

RAPL covers the whole node, with other people's jobs. Its reading is spread over all the node's CPUs, a busy one taking
more than an idle one, which gives the watts of one busy CPU. A task pays that rate for its own CPUs and CPU time.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable

from towline_pilot.energy.counters import Reading
from towline_pilot.holdings import Task
from towline_wire.power import IDLE_SHARE, Watts
from towline_wire.sync import GrantId, Result

_STALE_SECONDS = 10.0
# Idle and typical draws follow about so many seconds of readings.
_MEMORY_SECONDS = 20.0

_Mark = tuple[float, float]


class _Level:
    """Watts, as they were read over time."""

    def __init__(self) -> None:
        self.mark: _Mark = (0.0, 0.0)  # the joules so far, and the seconds that they cover
        self.typical = 0.0
        self._latest, self._unread = 0.0, math.inf

    def add(self, watts: float | None, seconds: float) -> None:
        if watts is None:
            self._unread += seconds
            return
        self._latest, self._unread = watts, 0.0
        self.mark = (self.mark[0] + watts * seconds, self.mark[1] + seconds)
        self.typical += (watts - self.typical) * min(1.0, seconds / min(self.mark[1], _MEMORY_SECONDS))

    def mean_since(self, mark: _Mark | None) -> float | None:
        """A task too short for a reading of its own gets the latest."""
        if self._unread > _STALE_SECONDS:
            return None
        if mark is None or mark[1] == self.mark[1]:
            return self._latest
        return (self.mark[0] - mark[0]) / (self.mark[1] - mark[1])


class Shares:
    def __init__(self, cpus: int) -> None:
        self._cpus = cpus
        self._real_share = 1.0  # a pilot may offer more CPUs than the node has
        self._busy_cpu = _Level()
        self._gpus: defaultdict[str, _Level] = defaultdict(_Level)  # for a whole GPU's worth of tasks
        self._busy_gpu, self._idle_gpu = _Level(), _Level()
        self._marks: dict[GrantId, dict[str | None, _Mark]] = {}  # by GPU, and the CPUs' under None
        self._taken: dict[str, float] = {}

    def add(self, reading: Reading, running: Iterable[Task]) -> None:
        tasks, taken = list(running), defaultdict[str, float](float)
        for task in tasks:
            for gpu in task.gpus:
                taken[gpu] += task.gpu_share
        self._add_cpus(reading)
        for gpu in reading.gpu_watts.keys() | self._gpus.keys():
            self._add_gpu(gpu, reading.gpu_watts.get(gpu), reading.seconds, taken.get(gpu, 0.0))
        self._marks = {task.grant: self._marks.get(task.grant) or self._mark(task) for task in tasks}
        self._taken = dict(taken)

    def charge(self, task: Task, result: Result) -> None:
        """Adds to its result what was measured."""
        marks, runtime = self._marks.get(task.grant, {}), result.get("runtime", 0.0)
        if watts := self._busy_cpu.mean_since(marks.get(None)):
            held = runtime * task.resources.cpus * self._real_share
            busy = min(result.get("cpu_time", held), runtime * self._cpus * self._real_share)
            result["cpu_joules"] = round(watts * (IDLE_SHARE * held + (1 - IDLE_SHARE) * busy), 6)
        if task.gpus:
            each = [self._gpus[gpu].mean_since(marks.get(gpu)) for gpu in task.gpus]
            if None not in each:
                result["gpu_joules"] = round(sum(filter(None, each)) * task.gpu_share * runtime, 6)
            self._taken.update(dict.fromkeys(task.gpus, 1.0))

    def typical(self) -> Watts:
        watts: Watts = {}
        if self._busy_cpu.mean_since(None):
            watts["watts"] = self._busy_cpu.typical * self._cpus * self._real_share
            watts["idle_watts"] = IDLE_SHARE * watts["watts"]
        if idle := self._idle_gpu.typical:
            watts["gpu_watts"], watts["gpu_idle_watts"] = max(idle, self._busy_gpu.typical), idle
        return watts

    def _add_cpus(self, reading: Reading) -> None:
        weight = IDLE_SHARE * reading.node_cpus + (1 - IDLE_SHARE) * reading.busy_cpus
        self._busy_cpu.add(reading.node_watts / weight if reading.node_watts and weight else None, reading.seconds)
        self._real_share = min(1.0, reading.node_cpus / self._cpus)

    def _add_gpu(self, gpu: str, watts: float | None, seconds: float, taken: float) -> None:
        """NVML covers a whole GPU. Its tasks share by their requests all but the idle draw of the part that is free."""
        if watts and taken:
            watts = max(watts, (watts - (1 - taken) * self._idle_gpu.typical) / taken)
            self._busy_gpu.add(watts, seconds)
        elif watts and gpu not in self._taken:
            self._idle_gpu.add(watts, seconds)
        self._gpus[gpu].add(watts, seconds)

    def _mark(self, task: Task) -> dict[str | None, _Mark]:
        return {None: self._busy_cpu.mark, **{gpu: self._gpus[gpu].mark for gpu in task.gpus}}
