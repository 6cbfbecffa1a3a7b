"""`queue from csv`: a table as spreadsheets save it, whose header names the variables."""

import csv
import re
from collections.abc import Iterator, Sequence

from towline_core.errors import InputError, Position, did_you_mean
from towline_core.submit.lines import excerpt
from towline_core.submit.queue import Queue
from towline_core.submit.rows import BLANK, Listing, Table, check_header, split_rows
from towline_core.submit.spreadsheets import stray_rows
from towline_core.submit.state import State

_SEPARATORS = ",;\t|"
_SEPARATOR_NOTE = re.compile(r'"?sep=([^\w"])"?', re.IGNORECASE)  # Excel reads and writes this first line
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9][0-9.]*,[0-9]+")


def read_csv(listing: Listing, queue: Queue, state: State) -> Table:
    """The columns that the statement names, or else all of them."""
    start, separator = _layout(listing.texts)
    records = _records(listing, start, separator)
    number, header = next(records, (0, []))
    if not header:
        return split_rows([], queue.variables or ["item"])
    place = Position(listing.file, number)
    numbers, rows = [], []
    for number, cells in records:
        numbers.append(number)
        rows.append(_fitted(cells, header, listing.file, number))
    columns = list(zip(*rows, strict=True)) or [()] * len(header)
    named = [(name, column) for name, column in zip(header, columns, strict=True) if name or any(column)]
    table = _select(queue.variables or check_header([name for name, _ in named], place), named, place)
    if separator != ",":
        _check_decimal_commas(table, place, state)
    if not listing.is_inline:
        for row, warning in stray_rows([column[queue.selection] for column in table.columns]):
            state.warn(Position(listing.file, numbers[queue.selection][row]), warning)
    return table


def _check_decimal_commas(table: Table, place: Position, state: State) -> None:
    for name, column in zip(table.variables, table.columns, strict=True):
        if value := next(filter(_DECIMAL_COMMA.fullmatch, column), None):
            state.warn(place, f"{name} has values such as {value}; tasks get them as they are, with the comma")


def _layout(texts: Sequence[str]) -> tuple[int, str]:
    """The index of the header's line, and the separator, which the header shows."""
    start = next((index for index, text in enumerate(texts) if text.strip(BLANK + _SEPARATORS)), 0)
    if note := _SEPARATOR_NOTE.fullmatch(texts[start].strip(" ")):
        return start + 1, note[1]
    header = re.sub('"[^"]*"', "", texts[start])
    return start, max(_SEPARATORS, key=header.count)


def _records(listing: Listing, start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and trimmed cells of each row that is not blank."""
    lines = (text.lstrip("\ufeff").rstrip(" ") + "\n" for text in listing.texts[start:])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    index = start
    try:
        for record in reader:
            cells = [cell.strip(BLANK) for cell in record]
            if any(cells):
                yield listing.numbers[index], cells
            index = start + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"this row is not valid CSV: {error}",
            fix="Close each quoted cell, and write a quote inside one twice.",
            place=Position(listing.file, listing.numbers[index]),
        ) from None


def _fitted(cells: list[str], header: list[str], file: str, number: int) -> tuple[str, ...]:
    """One cell for each column of the header. Spreadsheets differ in whether they save empty ones at the end."""
    if cells == header:
        raise InputError("this row repeats the header", fix="Remove it.", place=Position(file, number))
    if len(cells) == len(header):
        return tuple(cells)
    if any(cells[len(header) :]) or any(header[len(cells) :]):
        raise InputError(
            f"this row has {len(cells)} cells, and the header {excerpt(', '.join(header))} has {len(header)}",
            fix="Give each row a cell for every column, and quote cells that hold the separator. "
            "Remove any title above the header and any note below the table.",
            place=Position(file, number),
        )
    return (*cells, *[""] * len(header))[: len(header)]


def _select(variables: list[str], named: Sequence[tuple[str, Sequence[str]]], place: Position) -> Table:
    columns = []
    for variable in variables:
        found = [column for name, column in named if name.lower() == variable.lower()]
        if len(found) != 1:
            names = [name for name, _ in named]
            fix = (None if found else did_you_mean(variable, names)) or f"Its columns are {excerpt(', '.join(names))}."
            raise InputError(f"the header has {len(found) or 'no'} columns named {variable}", fix=fix, place=place)
        columns += found
    return Table(variables, columns)
