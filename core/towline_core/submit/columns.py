"""Values that differ between the tasks of one queue statement.

A text is expanded and split once for all tasks. Where it varies it holds a *hole*: one character that stands for a
column, which has a text for each task. Holes are unpaired high surrogates, which no decoded file, argument or file
name can contain.
"""

import re
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from typing import Any, TypeVar

from towline_core.errors import InputError
from towline_core.submit.limits import MAX_COLUMNS
from towline_wire.template import INDEX, Row, list_hole, text_hole, value_hole

T = TypeVar("T")

HOLE = re.compile("([\ud800-\udbff])")
_INDEX_HOLE = "\ud800"
_JOINED_HOLE = re.compile(rf"[\w.]{HOLE.pattern}|{HOLE.pattern}(?:[\w.]|\s*\(|{HOLE.pattern})")
_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")


def has_holes(text: str) -> bool:
    return not text.isascii() and HOLE.search(text) is not None


@dataclass(eq=False)
class Varying:
    """A value of any kind for each task. If `spliced`, each is a list whose entries join the surrounding list."""

    values: Sequence[Any]
    spliced: bool = False


class Columns:
    def __init__(self, first: int, count: int) -> None:
        self.first = first
        self.count = count
        self.index = _INDEX_HOLE if count > 1 else str(first)
        self._values: dict[str, Sequence[str]] = {}
        self._surveys: dict[tuple[str, object], Any] = {}
        self._derived: dict[tuple[object, ...], str] = {}

    def add(self, values: Sequence[str]) -> str:
        """A text that has these values: a new hole, unless they are all the same."""
        if values.count(values[0]) == len(values):
            return values[0]
        if len(self._values) + 1 >= MAX_COLUMNS:
            raise InputError(f"more than {MAX_COLUMNS:,} values vary between tasks", fix="Pass some in a file.")
        hole = chr(ord(_INDEX_HOLE) + len(self._values) + 1)
        self._values[hole] = values
        return hole

    def derive(self, function: Callable[..., str], *texts: str) -> str:
        """The text that a pure function makes of these texts, task by task."""
        if not any(map(has_holes, texts)):
            return function(*texts)
        if (function, texts) not in self._derived:
            self._derived[function, texts] = self.add(self.each(function, *texts))
        return self._derived[function, texts]

    def each(self, function: Callable[..., T], *texts: str) -> list[T]:
        """A pure function's result for each task."""
        if not any(_INDEX_HOLE in text for text in texts):
            function = cache(function)
        return list(map(function, *map(self.fill, texts)))

    def fill(self, text: str) -> Iterable[str]:
        """The text as each task sees it."""
        pieces = [self._piece(piece) for piece in HOLE.split(text) if piece] or [self._piece("")]
        return pieces[0] if len(pieces) == 1 else map("".join, zip(*pieces, strict=True))

    def first_task(self, text: str) -> str:
        return next(iter(self.fill(text)))

    def _piece(self, piece: str) -> Iterable[str]:
        if piece == _INDEX_HOLE:
            return map(str, range(self.first, self.first + self.count))
        return self._values.get(piece) or repeat(piece, self.count)

    def characters(self, text: str) -> frozenset[str]:
        """Every character that can fill a hole of the text."""
        return frozenset().union(*self._surveyed(text, _characters))

    def is_numeric(self, text: str) -> bool:
        """Whether, in an expression, each hole of the text would be one whole number."""
        return not _JOINED_HOLE.search(text) and all(self._surveyed(text, _are_numbers))

    def is_solid(self, text: str) -> bool:
        """Whether no hole of the text is ever empty or has white space at an end."""
        return all(self._surveyed(text, _are_solid))

    def _surveyed(self, text: str, survey: Callable[[Sequence[str]], T]) -> Iterator[T]:
        for hole in HOLE.findall(text):
            if (hole, survey) not in self._surveys:
                # The ten digits show all that can be said of the index.
                self._surveys[hole, survey] = survey(self._values.get(hole, string.digits))
            yield self._surveys[hole, survey]

    def finish(self, description: Any) -> tuple[Any, list[Row] | None]:
        """The template for a value with holes, and rows of just the columns that it reads."""
        slots: dict[str | Varying, int] = {}
        template = _template(description, lambda column: slots.setdefault(column, len(slots)))
        columns = [column.values if isinstance(column, Varying) else self._values[column] for column in slots]
        return template, list(zip(*columns, strict=True)) or None


def _characters(values: Sequence[str]) -> frozenset[str]:
    return frozenset("".join(values))


def _are_numbers(values: Sequence[str]) -> bool:
    return all(map(_NUMBER.fullmatch, values))


def _are_solid(values: Sequence[str]) -> bool:
    return all(values) and list(map(str.strip, values)) == list(values)


def _template(value: Any, slot: Callable[[str | Varying], int]) -> Any:
    if isinstance(value, str) and has_holes(value):
        pieces = HOLE.split(value)
        return text_hole([INDEX if p == _INDEX_HOLE else slot(p) if has_holes(p) else p for p in pieces])
    if isinstance(value, Varying):
        return (list_hole if value.spliced else value_hole)(slot(value))
    if isinstance(value, list):
        return [_template(entry, slot) for entry in value]
    if isinstance(value, dict):
        return {name: _template(entry, slot) for name, entry in value.items()}
    return value
