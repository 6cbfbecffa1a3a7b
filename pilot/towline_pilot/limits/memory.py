"""How much memory a task's processes hold together, and each of its MPI ranks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from towline_pilot.limits import procfs
from towline_pilot.limits.budget import Budget
from towline_pilot.limits.procfs import Footprint, Process
from towline_wire.units import MB

_EXACT_SHARE_PER_CORE = 0.003
# Beside one large process, this much can be counted twice at most: a shell around a program, say.
_NEGLIGIBLE = 4 * MB


class MemoryMeter:
    """Sums of resident sizes are cheap, but count shared pages many times. Exact shares are read when they matter."""

    def __init__(self, allowance: float, cpus: int, ranks: int) -> None:
        self.peak = 0
        self.largest_cached = 0
        self.holders: dict[int, int] = {}  # what each process held at the last look
        self._allowance = allowance
        self._ranks = ranks
        self._rank_of: dict[int, int] = {}
        self._rank_peaks: Counter[int] = Counter()
        self._overcounts: dict[int, int] = {}  # by how much each resident size was above the exact share
        self._budget = Budget(min(_EXACT_SHARE_PER_CORE * cpus, 0.1))

    @property
    def headroom(self) -> float:
        return self._allowance - sum(self.holders.values())

    def measure(self, processes: list[Process]) -> None:
        sizes = self._resident_sizes(processes)
        total = sum(sizes.values())
        self.holders = {pid: max(0, size - self._overcounts.get(pid, 0)) for pid, size in sizes.items()}
        if total - max(sizes.values(), default=0) < _NEGLIGIBLE:
            self.record(sizes, processes)
        elif self.headroom < 0 or ((total > self.peak or self._ranks) and self._budget.has_room):
            with self._budget.spending():
                shares = self._exact_shares(sizes)
            self._overcounts = {pid: sizes[pid] - share for pid, share in shares.items()}
            self.record(shares, processes)

    def record(self, holders: dict[int, int], processes: Iterable[Process] = ()) -> None:
        self.holders = holders
        self.peak = max(self.peak, sum(holders.values()))
        if self._ranks:
            self._rank_peaks |= self._by_rank(holders, processes)

    def rank_peaks(self) -> list[int]:
        """In the order of the ranks, with 0 for one that ended unseen. Empty if all did."""
        peaks = self._rank_peaks
        if not peaks:
            return []
        numbers = range(self._ranks) if max(peaks) < self._ranks else sorted(peaks)
        return [peaks[number] for number in numbers] + [0] * (self._ranks - len(numbers))

    def _resident_sizes(self, processes: list[Process]) -> dict[int, int]:
        footprints: dict[int, Footprint] = {each.pid: procfs.footprint(each.pid) for each in processes}
        self.largest_cached = max([self.largest_cached, *(each.cached for each in footprints.values())])
        # Between vfork and exec a child shows its parent's memory as its own, and even as its own share.
        distinct = (each.pid for each in processes if footprints[each.pid] != footprints.get(each.parent))
        return {pid: footprints[pid].held for pid in distinct}

    def _exact_shares(self, sizes: dict[int, int]) -> dict[int, int]:
        first = {pid: procfs.own_share(pid) for pid in sizes}
        if sum(first.values()) <= self.peak:
            return first
        # When sharers end during a round, those that are read later inherit shares that were counted already.
        return {pid: min(share, procfs.own_share(pid)) for pid, share in first.items()}

    def _by_rank(self, holders: dict[int, int], processes: Iterable[Process]) -> Counter[int]:
        known, self._rank_of = self._rank_of, {}
        held: Counter[int] = Counter()
        for pid, parent, _, _ in processes:
            rank = known.get(pid, self._rank_of.get(parent))
            rank = procfs.mpi_rank(pid) if rank is None else rank
            if rank is not None:
                self._rank_of[pid] = rank
                held[rank] += holders.get(pid, 0)
        return held
