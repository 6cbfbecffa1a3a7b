"""Split the rows of `queue ... from` as HTCondor does, and notice when they came from a spreadsheet."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from towline_core.errors import Position
from towline_core.submit.queue import Queue
from towline_core.submit.state import State

_SEPARATOR = re.compile(r"[ \t]*+,[ \t]*|[ \t]+")
_UNIT_SEPARATOR = "\x1f"
_SPACE = " \t\u00a0\ufeff"


@dataclass
class Listing:
    """Lines of items, and where they came from."""

    file: str
    texts: Sequence[str]
    numbers: Sequence[int]

    def place(self, row: int) -> Position:
        return Position(self.file, self.numbers[row])


def split_rows(listing: Listing, queue: Queue, state: State) -> tuple[list[str], list[Sequence[str]]]:
    """The variables, and a column of values for each. The last variable gets the rest of its row."""
    variables = queue.variables or ["item"]
    rows = [row for text in listing.texts if (row := text.strip(_SPACE))]
    if len(variables) == 1:
        return variables, [rows]
    columns: list[Sequence[str]] = list(zip_longest(*(_fields(row, len(variables)) for row in rows), fillvalue=""))
    return variables, columns + [[""] * len(rows)] * (len(variables) - len(columns))


def _fields(row: str, count: int) -> list[str]:
    if _UNIT_SEPARATOR in row:
        return [field.strip(_SPACE) for field in row.split(_UNIT_SEPARATOR, count - 1)]
    return _SEPARATOR.split(row, count - 1)
