"""Read the node's energy counters: RAPL's for its processors and memory, and NVML's for each GPU."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from towline_pilot.nvml import Device, NvmlError

# Not intel-rapl-mmio, which shows the same packages again. AMD's processors appear under this name too.
_ZONE = re.compile(r"intel-rapl(:\d+)+")
# More than any package or GPU draws, so the counter was reset, as by a laptop's sleep.
_MOST_WATTS = 5000.0
_UNREADABLE = (OSError, ValueError, NvmlError)


class Reading(NamedTuple):
    """Means since the one before. What could not be read is None, or left out."""

    seconds: float
    node_watts: float | None
    node_cpus: int
    busy_cpus: float  # of the whole node, whoever used them
    gpu_watts: dict[str, float]


class Counter:
    def __init__(self, joules: Callable[[], float], wraps_at: float = math.inf) -> None:
        self._joules, self._wraps_at = joules, wraps_at
        self._last: float | None = joules()

    def watts(self, seconds: float) -> float | None:
        last, self._last = self._last, None
        with contextlib.suppress(*_UNREADABLE):
            self._last = self._joules()
        if last is None or self._last is None:
            return None
        watts = (self._last - last) % self._wraps_at / seconds
        # Some virtual machines have counters that never move.
        return watts if 0 < watts <= _MOST_WATTS else None


class Counters:
    """Those that can be read. `uuids` are those of the whole GPUs, by their ids."""

    def __init__(self, powercap: str, uuids: Mapping[str, str], now: float, stat: str = "/proc/stat") -> None:
        self._stat, self._read_at = stat, now
        self._packages: list[Counter] = []
        self._memories: list[Counter] = []
        self._gpus: dict[str, Counter] = {}
        self._busy_seconds = 0.0
        with contextlib.suppress(*_UNREADABLE):
            packages, memories = ([_zone_counter(folder) for folder in kind] for kind in _zones(Path(powercap)))
            self._packages, self._memories, self._busy_seconds = packages, memories, _cpu_use(stat)[1]
        for gpu, uuid in uuids.items():
            with contextlib.suppress(NvmlError):
                self._gpus[gpu] = Counter(Device(uuid).joules)

    def __bool__(self) -> bool:
        return bool(self._packages or self._gpus)

    def read(self, now: float) -> Reading:
        seconds, self._read_at = now - self._read_at, now
        gpus = {gpu: watts for gpu, counter in self._gpus.items() if (watts := counter.watts(seconds))}
        if not self._packages:
            return Reading(seconds, None, 0, 0.0, gpus)
        packages = [package.watts(seconds) for package in self._packages]
        memory = sum(memory.watts(seconds) or 0.0 for memory in self._memories)
        before, (cpus, self._busy_seconds) = self._busy_seconds, _cpu_use(self._stat)
        busy = min(max(0.0, (self._busy_seconds - before) / seconds), cpus)
        return Reading(seconds, None if None in packages else sum(filter(None, packages)) + memory, cpus, busy, gpus)


def _zones(powercap: Path) -> tuple[list[Path], list[Path]]:
    """A package includes its cores but not its memory. psys includes both and perhaps a GPU, so it comes last."""
    folders = sorted(folder for folder in powercap.iterdir() if _ZONE.fullmatch(folder.name))
    kinds = {folder: (folder / "name").read_text().strip().partition("-")[0] for folder in folders}
    packages, memories, platform = ([f for f in folders if kinds[f] == kind] for kind in ("package", "dram", "psys"))
    return (packages, memories) if packages else (platform, [])


def _zone_counter(folder: Path) -> Counter:
    return Counter(partial(_joules, folder / "energy_uj"), _joules(folder / "max_energy_range_uj") or math.inf)


def _joules(path: Path) -> float:
    return int(path.read_bytes()) / 1e6


def _cpu_use(stat: str) -> tuple[int, float]:
    """How many CPUs the node has, and for how many seconds they have been busy."""
    with open(stat, "rb") as file:
        total, *each = (line.split() for line in file if line.startswith(b"cpu"))
    user, nice, system, _, _, interrupts, soft_interrupts = map(int, total[1:8])
    return len(each), (user + nice + system + interrupts + soft_interrupts) / os.sysconf("SC_CLK_TCK")
