"""Notice a plain item list that a spreadsheet saved, which HTCondor's splitting would silently get wrong.

Where HTCondor's reading could be what the author meant, it is kept, with a warning.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from towline_core.errors import InputError
from towline_core.submit.lines import excerpt
from towline_core.submit.rows import Listing, Table
from towline_core.submit.state import State

T = TypeVar("T")

_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_DATUM = re.compile(r"[0-9./]")
_SAMPLE = 200  # rows that show what kind of list this is
USE_CSV = "For a spreadsheet's table, start it with a header row and write: queue from csv FILE"


def without_header(rows: list[str], variables: list[str], listing: Listing, state: State) -> list[str]:
    """The rows, less any that only repeat the variables' names."""
    if not rows or listing.is_inline:
        return rows
    if re.fullmatch(r'"?sep=."?', rows[0], re.IGNORECASE):
        raise InputError(f"{excerpt(rows[0])} is a spreadsheet's note", fix=USE_CSV, place=listing.place(rows[0]))
    names = [name.lower() for name in variables]
    header = re.findall(r'[^\s,;"|#]+', rows[0].lower())
    if header == names:
        state.warn(listing.place(rows[0]), "this row names the variables, so it is skipped as a header")
        return [row for row in rows if row != rows[0]]
    if len(names) > 1 and set(names) <= set(header):
        cause = f"this is a header, and its columns differ from the variables {', '.join(variables)}"
        raise InputError(cause, fix=USE_CSV, place=listing.place(rows[0]))
    return rows


class SpreadsheetCheck:
    def __init__(self, rows: list[str], table: Table, listing: Listing, state: State) -> None:
        self._rows = rows
        self._table = table
        self._listing = listing
        self._state = state
        self._text = "\n".join(rows)
        self._width = len(table.variables)

    def run(self) -> None:
        if not self._rows:
            return
        self._semicolons()
        self._short_rows()
        if not self._listing.is_inline:
            self._quotes()
            self._split_cells()
            self._stray_rows()

    def _warn(self, row: int | None, text: str) -> None:
        if row is not None:
            self._state.warn(self._listing.place(self._rows[row]), text)

    def _refuse(self, row: int, cause: str) -> InputError:
        return InputError(cause, fix=USE_CSV, place=self._listing.place(self._rows[row]))

    def _every_row_has(self, separator: str) -> bool:
        """Whether the rows look like cells with this separator, one for each variable."""
        return self._width > 1 and all(row.count(separator) == self._width - 1 for row in self._rows[:_SAMPLE])

    def _semicolons(self) -> None:
        if self._width > 1 and all(";" in row for row in self._rows[:_SAMPLE]):
            cause = "semicolons do not separate values here; commas and spaces do"
            if not all(self._table.columns[-1]):
                raise self._refuse(0, cause)
            if self._every_row_has(";"):
                self._warn(0, f"{cause}. {USE_CSV}")

    def _short_rows(self) -> None:
        if not all(self._table.columns[-1]):
            short = _first(zip(self._rows, self._table.columns[-1], strict=True), _is_short)
            self._warn(short, f"this row has no value for {self._table.variables[-1]}, which is left empty")

    def _quotes(self) -> None:
        if '"' not in self._text:
            return
        for column in self._table.columns[:-1]:
            row = _first(column, lambda value: value.startswith('"') and value.count('"') % 2 == 1)
            if row is not None:
                raise self._refuse(row, "quotes do not group words here, so a quoted value would be cut in two")
        for column in self._table.columns:
            row = _first(column, lambda value: value.startswith('"'))
            if row is not None:
                self._state.quoted_row = self._listing.place(self._rows[row])
                self._warn(row, f"the quotes stay in the values, as under HTCondor. {USE_CSV}")
                return

    def _split_cells(self) -> None:
        last = self._table.columns[-1]
        for separator, name in ((",", "commas"), ("\t", "tabs")):
            if self._every_row_has(separator) and separator in "".join(last):
                row = _first(last, re.compile(separator).search)
                self._warn(row, f"this row is split within a cell, not only at its {name}. {USE_CSV}")
        if all(value.endswith((",", ";")) for value in last[:_SAMPLE]):
            self._warn(0, f"the separators that end each row stay in {self._table.variables[-1]}. {USE_CSV}")

    def _stray_rows(self) -> None:
        if self._text.startswith("#") or "\n#" in self._text:
            row = _first(self._rows, lambda row: row.startswith("#"))
            self._warn(row, "this row is an item, as under HTCondor: a list in its own file has no comments")
        else:
            for row, warning in stray_rows(self._table.columns):
                self._warn(row, warning)


def stray_rows(columns: Sequence[Sequence[str]]) -> Iterator[tuple[int, str]]:
    """The index of a first or last row that seems not to be data, and the warning for it."""
    if len(columns[0]) > 2 and any(_is_headed(column[:_SAMPLE]) for column in columns):
        yield 0, "this row looks like a heading, but it is read as an item. The slice [1:] would skip it"
    if len(columns[0]) > 1 and columns[0][-1].lower().rstrip(":") in ("total", "totals", "sum", "grand total"):
        yield -1, "this row looks like a total, but it is read as an item. The slice [:-1] would skip it"


def _first(values: Iterable[T], test: Callable[[T], object]) -> int | None:
    return next((index for index, value in enumerate(values) if test(value)), None)


def _is_short(row_and_last: tuple[str, str]) -> bool:
    row, last = row_and_last
    return not last and not row.endswith(",")


def _is_headed(column: Sequence[str]) -> bool:
    """Whether a word stands above numbers, numbered names or file names."""
    head, *values = column
    if not head:
        return False
    if all(map(_NUMBER.fullmatch, values)):
        return not _NUMBER.fullmatch(head)
    return all(map(_DATUM.search, values)) and not _DATUM.search(head)
