"""Read a forecast: a table of times and carbon intensities, as people write it and as spreadsheets save it."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC
from pathlib import Path

from towline_core.csv_rows import layout, records
from towline_core.errors import InputError, Position
from towline_core.forecast import Forecast
from towline_core.forecast_times import Cell, read_times
from towline_core.forecast_values import decimal_mark_of, meaning, read_values
from towline_core.textfile import read_text
from towline_wire.units import MB

MAX_FORECAST_SIZE = 2 * MB
# Excel's plain "CSV" is in the machine's code page. Digits and our headings read the same in all of them.
SPREADSHEET_ENCODING = "cp1252"

_MOST_TITLE_LINES = 30
_NO_DATA = re.compile(r"#|(total|sum|average|mean)\b", re.IGNORECASE)
_VALUES = ("carbon", "price", "renewable")
_HEADER_FIX = "Start the table with the line time,carbon. It may also have the columns price and renewable."

_Row = dict[str, Cell]  # by column


def read_forecast(path: Path) -> Forecast:
    text = read_text(path, limit=MAX_FORECAST_SIZE, fallback=SPREADSHEET_ENCODING)
    return parse_forecast(text, str(path), time.time())


def parse_forecast(text: str, file: str, now: float) -> Forecast:
    """`now` settles whether 04/05 is in April or in May, where the rows do not."""
    lines = text.split("\n")
    start, separator = _find_header(lines, file)
    table = records(lines[start:], range(start + 1, len(lines) + 1), separator, file)
    number, header = next(table)
    positions = _positions(header, Position(file, number))
    rows = list(_rows(table, header, positions, file))
    while rows and not any(rows[-1][name].text for name in _VALUES if name in positions):
        rows.pop()  # times that were filled in ahead
    if not rows:
        fix = "Add rows such as 2031-05-04T09:00:00Z,120."
        raise InputError("this forecast has no rows", fix=fix, place=Position(file, number))
    headings = {name: Cell(header[index], Position(file, number)) for name, index in positions.items()}
    names = [name for name in _VALUES if name == "carbon" or any(name in row and row[name].text for row in rows)]
    mark = decimal_mark_of([row[name] for row in rows for name in names], separator)
    columns = {name: read_values(name, headings[name], [row[name] for row in rows], mark) for name in names}
    if None in columns["carbon"]:
        place = rows[columns["carbon"].index(None)]["carbon"].place
        raise InputError("this row has no carbon", fix="Fill it in, in g/kWh, or remove the row.", place=place)
    cells = [_time_of(row) for row in rows]
    is_utc = any(re.search("utc|gmt", headings[name].text.lower()) for name in ("time", "date") if name in headings)
    return _in_order(read_times(cells, UTC if is_utc else None, now), cells, columns)


def _find_header(lines: list[str], file: str) -> tuple[int, str]:
    """The index of its line, below any title, and the separator."""
    nearest: tuple[set[str], int | None] = (set(), None)
    for index in range(min(len(lines), _MOST_TITLE_LINES)):
        offset, separator = layout(lines[index : index + 2])
        start = index + offset
        with suppress(InputError):  # a title need not be valid CSV
            for number, cells in records(lines[start : start + 1], [start + 1], separator, file):
                named = {"time" if found[0] == "date" else found[0] for found in map(meaning, cells) if found}
                if {"time", "carbon"} <= named:
                    return start, separator
                if nearest[1] is None or len(named) > len(nearest[0]):
                    nearest = named, number
    lacking = " or ".join(name for name in ("time", "carbon") if name not in nearest[0])
    cause = f"no column is headed {lacking}" if nearest[1] else "this forecast is empty"
    raise InputError(cause, fix=_HEADER_FIX, place=Position(file, nearest[1]))


def _positions(header: list[str], place: Position) -> dict[str, int]:
    positions: dict[str, int] = {}
    for index, found in enumerate(map(meaning, header)):
        if found and positions.setdefault(found[0], index) != index:
            cause = f"both {header[positions[found[0]]]!r} and {header[index]!r} could be the column {found[0]}"
            raise InputError(cause, fix="Remove or rename one of them.", place=place)
    return positions


def _rows(
    table: Iterator[tuple[int, list[str]]], header: list[str], positions: dict[str, int], file: str
) -> Iterator[_Row]:
    width = max(index for index, heading in enumerate(header) if heading) + 1
    for number, cells in table:
        place = Position(file, number)
        if _NO_DATA.match(cells[0]) or cells[:width] == header[:width]:
            continue
        if any(cells[len(header) :]):
            fix = "Write decimals with a point, or quote the cells that hold the separator."
            raise InputError(f"this row has more cells than the header, which has {width}", fix=fix, place=place)
        row = {name: Cell(cells[index] if index < len(cells) else "", place) for name, index in positions.items()}
        if any(cell.text for cell in row.values()):
            yield row


def _time_of(row: _Row) -> Cell:
    """The date may have a column of its own."""
    parts = [row[name].text for name in ("date", "time") if name in row]
    is_whole = not re.fullmatch(r"\d\d?[:.]\d\d(?!\.\d{4})[\d:.]* ?([ap]m)?z?|", parts[-1], re.IGNORECASE)
    return Cell(parts[-1] if is_whole else " ".join(parts), row["carbon"].place)


def _in_order(times: list[float], cells: list[Cell], columns: dict[str, list[float | None]]) -> Forecast:
    first: dict[float, int] = {}
    for index, moment in enumerate(times):
        earlier = first.setdefault(moment, index)
        if any(values[earlier] != values[index] for values in columns.values()):
            what = f"is also the time of line {cells[earlier].place.line}, which has other values"
            raise cells[index].error(what, "Keep one row for each time. A spreadsheet may have dropped the seconds.")
    order = [first[moment] for moment in sorted(first)]
    carbon, price, renewable = (
        _filled([columns[name][index] for index in order], name) if name in columns else None for name in _VALUES
    )
    return Forecast(tuple(sorted(first)), carbon or (), price, renewable)


def _filled(values: list[float | None], name: str) -> tuple[float, ...]:
    """A blank price is the one before it, and a blank supply is none."""
    latest = next(value for value in values if value is not None)
    filled = []
    for value in values:
        latest = value if value is not None else latest if name == "price" else 0.0
        filled.append(latest)
    return tuple(filled)
