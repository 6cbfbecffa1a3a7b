"""Split the rows of `queue ... from` as HTCondor does."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from towline_core.csv_rows import BLANK
from towline_core.errors import InputError, Position
from towline_core.submit.lines import blame, excerpt
from towline_core.submit.queue import VARIABLE, Queue, check_distinct

_EMPTY_ROW = BLANK + ',;"'  # a spreadsheet saves one as its separators
_SEPARATOR = re.compile(r"[ \t]*+,[ \t]*|[ \t]+")
_UNIT_SEPARATOR = "\x1f"


@dataclass
class Listing:
    """Lines of items, and where they came from."""

    file: str
    texts: Sequence[str]
    numbers: Sequence[int]
    is_inline: bool = False

    def place(self, row: str) -> Position:
        """Where a row first appears."""
        lines = zip(self.numbers, self.texts, strict=True)
        return Position(self.file, next((number for number, text in lines if text.strip(BLANK) == row), None))

    def rows(self) -> list[str]:
        rows = [text.strip(BLANK) for text in self.texts if text.strip(_EMPTY_ROW) or text == '""']
        return _continued(rows) if "\\\n" in "\n".join(rows) else rows


@dataclass
class Table:
    variables: list[str]
    columns: Sequence[Sequence[str]]  # one for each variable


def _continued(rows: list[str]) -> list[str]:
    return "\n".join(rows).replace("\\\n", "").split("\n")


def split_rows(rows: list[str], variables: list[str], separator: str | None = None) -> Table:
    """Split at a separator, or else at commas and white space. The last variable gets the rest of its row."""
    width = len(variables)
    if width == 1 or not rows:
        return Table(variables, [rows] * width)
    if separator is None and (columns := _split_regular(rows, width)):
        return Table(variables, columns)
    columns = list(zip_longest(*(_fields(row, width, separator) for row in rows), fillvalue=""))
    return Table(variables, columns + [[""] * len(rows)] * (width - len(columns)))


def _split_regular(rows: list[str], width: int) -> list[Sequence[str]] | None:
    """The usual list, with a value for each variable and one kind of separator, can be split in one go."""
    text = "\n".join(rows).replace(", ", ",")
    separators = [character for character in ", \t" + _UNIT_SEPARATOR if character in text]
    if len(separators) != 1 or any(row.count(separators[0]) != width - 1 for row in text.split("\n")):
        return None
    if separators[0] != "," and separators[0] * 2 in text:
        return None
    fields = text.replace("\n", separators[0]).split(separators[0])
    return [fields[column::width] for column in range(width)]


def _fields(row: str, width: int, separator: str | None) -> tuple[str, ...]:
    if separator or _UNIT_SEPARATOR in row:
        return tuple(field.strip(BLANK) for field in row.split(separator or _UNIT_SEPARATOR, width - 1))
    return tuple(_SEPARATOR.split(row, width - 1))


def table_layout(queue: Queue) -> tuple[bool, str | None]:
    """For HTCondor's `from table(options)`: whether there is a header, and the separator."""
    has_header = True
    separator: str | None = ","
    for option in filter(None, queue.table_options.replace(" ", "").split(",")):
        if option.lower() in ("csv", "standard"):
            has_header, separator = False, "," if option.lower() == "csv" else None
        elif option.lower() in ("header=0", "header=none"):
            has_header = option.endswith("0")
        elif re.fullmatch("sep=.", option, re.IGNORECASE):
            separator = option[-1]
        else:
            raise InputError(
                f"the table option {excerpt(option)} is not supported",
                fix="Use header=0, header=none or sep=X. A slice such as [2:] skips rows.",
            )
    return has_header, separator


def check_header(names: list[str], place: Position) -> list[str]:
    for column, name in enumerate(names, 1):
        if not VARIABLE.fullmatch(name):
            raise InputError(
                f"the header calls column {column} {excerpt(name)}, which cannot name a variable",
                fix="Name each column in the first row, in letters, digits and underscores, with no title above.",
                place=place,
            )
    with blame(place):
        check_distinct(names)
    return names
