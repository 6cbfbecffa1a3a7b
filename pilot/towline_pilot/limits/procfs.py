"""What Linux says of a process. Any process may end between two reads."""

from __future__ import annotations

import os
import re
from functools import partial
from typing import NamedTuple

_BLOCK = 16384
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_SIZES = re.compile(rb"^(VmSize|VmSwap|RssAnon|RssFile|RssShmem):\s*(\d+)", re.MULTILINE)
_SHARES = re.compile(rb"^(Pss_Anon|Pss_Shmem|SwapPss):\s*(\d+)", re.MULTILINE)
_MAPPING = re.compile(rb"^Pss:\s*(\d+).*?^Anonymous:\s*(\d+)", re.MULTILINE | re.DOTALL)
_RANK = re.compile(rb"(?:^|\0)(?:PMI_RANK|PMIX_RANK|OMPI_COMM_WORLD_RANK)=(\d{1,9})(?:\0|$)")


class Process(NamedTuple):
    pid: int
    parent: int
    born: int  # in ticks since boot, which tells it from a later process with its number
    cpu_time: float  # with that of the children that it has waited for


class Footprint(NamedTuple):
    held: int  # bytes that the kernel cannot drop, with shared pages counted in full
    cached: int  # pages of files, which it can
    mapped: int


def read(path: str) -> bytes:
    """Empty if it cannot be read."""
    try:
        # A file object would double the cost, which each slot pays for each new process of the node.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return b"".join(iter(partial(os.read, descriptor, _BLOCK), b""))
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def process(pid: int) -> Process | None:
    # The name in parentheses may hold anything.
    fields = read(f"/proc/{pid}/stat").rpartition(b")")[2].split(None, 20)
    if not fields:
        return None
    return Process(pid, int(fields[1]), int(fields[19]), sum(map(int, fields[11:15])) / _TICKS_PER_SECOND)


def footprint(pid: int) -> Footprint:
    """Cheap, whatever the process's size."""
    sizes = {name: int(kilobytes) << 10 for name, kilobytes in _SIZES.findall(read(f"/proc/{pid}/status"))}
    held = sum(sizes.get(name, 0) for name in (b"RssAnon", b"RssShmem", b"VmSwap"))
    return Footprint(held, sizes.get(b"RssFile", 0), sizes.get(b"VmSize", 0))


def own_share(pid: int) -> int:
    """What it holds, with each shared page divided among its sharers. The kernel walks every page for this."""
    shares = dict(_SHARES.findall(read(f"/proc/{pid}/smaps_rollup")))
    if b"Pss_Anon" in shares:
        return sum(map(int, shares.values())) << 10
    # Before Linux 5.3 only each mapping tells the pages of files from the others.
    if mappings := _MAPPING.findall(read(f"/proc/{pid}/smaps")):
        return sum(min(int(share), int(anonymous)) for share, anonymous in mappings) << 10
    return footprint(pid).held  # it has ended, or hides its mappings as a setuid program does


def mpi_rank(pid: int) -> int | None:
    found = _RANK.search(read(f"/proc/{pid}/environ"))
    return int(found[1]) if found else None


def threads(pid: int) -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []
