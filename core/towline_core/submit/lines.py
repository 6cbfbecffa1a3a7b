"""Logical lines: trimmed, joined at backslashes, without comments and blanks."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from towline_core.errors import InputError, Position


class Line(NamedTuple):
    text: str
    file: str
    number: int
    indent: int

    def place(self, offset: int | None = None) -> Position:
        """Where the line is, or where its character at `offset` is."""
        return Position(self.file, self.number, None if offset is None else self.indent + offset + 1)


def logical_lines(text: str, file: str, first: int = 1) -> Iterator[Line]:
    continued: list[str] = []
    start = indent = 0
    for number, physical in enumerate(text.split("\n"), first):
        # A byte-order mark turns up in mid-file when files that have one are concatenated.
        trimmed = physical.lstrip("\ufeff").strip()
        if trimmed.startswith("#"):
            # Within a continued line a comment adds nothing, but its own backslash still decides whether to go on.
            trimmed = "\\" if continued and trimmed.endswith("\\") else ""
        if not (trimmed or continued):
            continue
        if not continued:
            start, indent = number, len(physical) - len(physical.lstrip())
        continued.append(trimmed.removesuffix("\\"))
        if not trimmed.endswith("\\"):
            yield from _joined(continued, file, start, indent)
            continued = []
    yield from _joined(continued, file, start, indent)


def _joined(pieces: list[str], file: str, number: int, indent: int) -> Iterator[Line]:
    if text := "".join(pieces).rstrip():
        yield Line(text, file, number, indent)


@contextmanager
def blame(place: Position) -> Iterator[None]:
    """Give this place to any input error that has none."""
    try:
        yield
    except InputError as error:
        error.place = error.place or place
        raise


def excerpt(text: str) -> str:
    """A user's text in quotes, short enough for a message."""
    shown = re.sub(r"[\ud800-\udfff]", "?", text)
    return repr(shown if len(shown) <= 70 else shown[:67] + "...")
