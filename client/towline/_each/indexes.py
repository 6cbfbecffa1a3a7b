"""The value of sbatch's `--array`."""

import re
from dataclasses import dataclass
from itertools import chain

from towline_core.description import MAX_TASKS

_RANGE = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([0-9]{1,10}))?)?")


@dataclass(frozen=True)
class Indexes:
    values: list[int]  # rising, and each once
    step: int  # Slurm reports the first that is written
    cap: int | None


def parse_indexes(text: str) -> Indexes:
    listed, percent, cap = text.strip().partition("%")
    entries = [_RANGE.fullmatch(entry) for entry in listed.removeprefix("[").removesuffix("]").split(",")]
    found = [entry for entry in entries if entry]
    if len(found) < len(entries) or (percent and not re.fullmatch("[0-9]{1,9}", cap)):
        raise ValueError(f"{text!r} is no list of indexes; write it like 1-100, 0,6,16-32, 0-15:4 or 1-1000%50")
    ranges = []
    for entry in found:
        first, last, step = int(entry[1]), int(entry[2] or entry[1]), int(entry[3] or 1)
        if last < first or not step:
            raise ValueError(f"{entry[0]} gives no index; a range rises, by a step of at least 1")
        ranges.append(range(first, last + 1, step))
    if (count := sum(map(len, ranges))) > MAX_TASKS:
        raise ValueError(f"{text} gives {count:,} tasks, and the limit is {MAX_TASKS:,}")
    step = next((int(entry[3]) for entry in found if entry[3]), 1)
    return Indexes(sorted(set(chain(*ranges))), step, int(cap or 0) or None)
