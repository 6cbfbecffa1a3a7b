"""`queue from csv`: a table as spreadsheets save it, whose header names the variables."""

import re
from collections.abc import Sequence

from towline_core.csv_rows import layout, records
from towline_core.errors import InputError, Position, did_you_mean
from towline_core.submit.lines import excerpt
from towline_core.submit.queue import Queue
from towline_core.submit.rows import Listing, Table, check_header, split_rows
from towline_core.submit.spreadsheets import stray_rows
from towline_core.submit.state import State

_DECIMAL_COMMA = re.compile(r"[-+]?[0-9][0-9.]*,[0-9]+")


def read_csv(listing: Listing, queue: Queue, state: State) -> Table:
    """The columns that the statement names, or else all of them."""
    start, separator = layout(listing.texts)
    lines = records(listing.texts[start:], listing.numbers[start:], separator, listing.file)
    number, header = next(lines, (0, []))
    if not header:
        return split_rows([], queue.variables or ["item"])
    place = Position(listing.file, number)
    numbers, rows = [], []
    for number, cells in lines:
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
