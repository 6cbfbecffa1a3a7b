"""Look at a running task from time to time, and say when it has gone over a limit."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import sys
import time

from towline_pilot.limits import Limits
from towline_pilot.limits.allowances import disk_allowance, memory_allowance
from towline_pilot.limits.budget import Budget
from towline_pilot.limits.cgroup import SlotCgroup
from towline_pilot.limits.cores import CoreFence
from towline_pilot.limits.disk import disk_use
from towline_pilot.limits.memory import MemoryMeter
from towline_pilot.limits.portable import largest_in_group
from towline_pilot.limits.tree import Tree
from towline_wire.sync import Limit, Result
from towline_wire.units import GB, MB, format_duration, format_size

FIRST_LOOK_SECONDS = 0.05  # a task that ends sooner is never looked at
_LONGEST_PAUSE_SECONDS = 1.0
_FASTEST_LEAK_PER_CORE = 2 * GB  # in a second
_HARMLESS_EXCESS = 400 * MB  # or a task that rests near a small limit would be looked at without pause
_PAUSE_PER_SECOND_SPENT = 20
_DISK_SHARE = 0.003


class Watch:
    """Of one task. `began` and `next_look` are on the monotonic clock."""

    def __init__(
        self, limits: Limits, leader: int, began: float, folders: list[str], tree: Tree, cgroup: SlotCgroup | None
    ) -> None:
        self.exceeded: Limit | None = None
        self.next_look = began
        self._limits, self._leader, self._began = limits, leader, began
        self._folders, self._tree, self._cgroup = folders, tree, cgroup
        self._started = time.time() - (time.monotonic() - began)
        self._deadline = began + (limits["runtime"] or math.inf)
        self._allowance = memory_allowance(limits["memory"])
        self._memory = MemoryMeter(self._allowance, limits["cpus"], limits["ranks"])
        self._fence = CoreFence(limits["cpus"], began)
        self._disk_budget = Budget(_DISK_SHARE)
        self._peak_disk = 0
        self._cpu_time = 0.0
        tree.add(leader)

    def look(self, printed: int) -> None:
        """`printed` bytes of the task's streams lie on the node's disk too."""
        spent_before = time.process_time()
        self._measure_processes()
        spent = time.process_time() - spent_before
        if self._memory.headroom < 0 or (self._cgroup and self._cgroup.has_killed()):
            self.exceeded = self.exceeded or "memory"
        if self._limits["disk"] and self._disk_budget.has_room:
            with self._disk_budget.spending():
                if self._measure_disk(printed) > disk_allowance(self._limits["disk"]):
                    self.exceeded = self.exceeded or "disk"
        now = time.monotonic()
        if now >= self._deadline:
            self.exceeded = self.exceeded or "runtime"
        self.next_look = min(now + self._pause(now, spent), math.inf if self.exceeded else self._deadline)

    def stop_the_leak(self) -> None:
        """Memory cannot wait for a grace period. Small processes, such as a container's runtime, still get theirs."""
        if self._memory.headroom < 0:
            holders, self._memory.holders = self._memory.holders, {}
            for pid in (pid for pid, held in holders.items() if 2 * held * len(holders) >= sum(holders.values())):
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)

    def finish(self, result: Result, printed: int) -> None:
        """Complete a result, whose `peak_memory` is that of the largest process, with the pages of its files."""
        self._fence.release()
        # The kernel adds up only the processes that were waited for, which those of a stopped task seldom are.
        result["cpu_time"] = max(result.get("cpu_time", 0.0), round(self._cpu_time, 2))
        if self._cgroup and self._cgroup.has_killed():
            self.exceeded = self.exceeded or "memory"
        at_least = int(self._allowance) if self.exceeded == "memory" and self._limits["memory"] else 0
        if peak := max(self._memory.peak, result.pop("peak_memory", 0) - self._memory.largest_cached, at_least):
            result["peak_memory"] = peak
        if self._limits["disk"]:
            self._measure_disk(printed)
            result["peak_disk"] = self._peak_disk
        if ranks := self._memory.rank_peaks():
            result["rank_memory"] = ranks
        if self.exceeded and result["outcome"] == "exited":
            result["outcome"], result["exceeded"] = "error", self.exceeded
            result["error"] = self._words(result)

    def _measure_processes(self) -> None:
        if sys.platform != "linux":
            self._memory.record(largest_in_group(self._leader))
            return
        processes = self._tree.processes()
        self._memory.measure(processes)
        self._cpu_time = max(self._cpu_time, sum(each.cpu_time for each in processes))
        self._fence.tend(processes, time.monotonic())

    def _measure_disk(self, printed: int) -> int:
        use = disk_use(self._folders, self._started)
        self._peak_disk = max(self._peak_disk, use.total + printed)
        return use.written + printed

    def _pause(self, now: float, spent: float) -> float:
        """Short while the task is young, or could reach its limit soon."""
        soonest_breach = max(self._memory.headroom, _HARMLESS_EXCESS) / (_FASTEST_LEAK_PER_CORE * self._limits["cpus"])
        wanted = min((now - self._began) / 4, soonest_breach, _LONGEST_PAUSE_SECONDS)
        return max(wanted, FIRST_LOOK_SECONDS, min(spent * _PAUSE_PER_SECOND_SPENT, 2 * _LONGEST_PAUSE_SECONDS))

    def _words(self, result: Result) -> str:
        limits = self._limits
        if self.exceeded == "runtime":
            return f"ran longer than its allowed_execute_duration of {format_duration(limits['runtime'] or 0)}"
        if self.exceeded == "disk":
            return (
                f"used {format_size(self._peak_disk)} of disk, over its request_disk of {format_size(limits['disk'])}"
            )
        ranks = limits["ranks"]
        request = format_size(limits["memory"] / (ranks or 1)) + (f" for each of {ranks} ranks" if ranks > 1 else "")
        return f"used {format_size(result.get('peak_memory', 0))} of memory, over its request_memory of {request}"
