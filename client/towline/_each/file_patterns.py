"""Slurm's patterns for the names of a task's files."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_SYMBOL = re.compile(r"%(?:%|([0-9]*)([AaJjNnstux]))")
_WIDEST = 10


class Varying(NamedTuple):
    """A number that differs between tasks."""

    symbol: str  # a for the index, or j for the job id
    width: int


def expand(pattern: str, fixed: Mapping[str, str | int]) -> list[str | Varying]:
    """`fixed` has the values of all other symbols."""
    if "\\" in pattern:
        return [re.sub(r"\\(.?)", r"\1", pattern)]
    pieces: list[str | Varying] = []
    taken = 0
    for found in _SYMBOL.finditer(pattern):
        symbol, width = found[2], min(int((found[1] or "0")[:9]), _WIDEST)
        pieces.append(pattern[taken : found.start()])
        taken = found.end()
        if symbol in ("a", "j", "J"):
            pieces.append(Varying(symbol.lower(), width))
        else:
            value = fixed[symbol] if symbol else "%"
            pieces.append(value if isinstance(value, str) else str(value).zfill(width))
    return [*pieces, pattern[taken:]]
