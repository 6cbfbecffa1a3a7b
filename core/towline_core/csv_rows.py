"""Split the lines of a table into cells, as spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Sequence

from towline_core.errors import InputError, Position

BLANK = " \t\u00a0\ufeff"
_SEPARATORS = ",;\t|"
_SEPARATOR_NOTE = re.compile(r'"?sep=([^\w"])"?', re.IGNORECASE)  # Excel reads and writes this first line


def layout(texts: Sequence[str]) -> tuple[int, str]:
    """The index of the header's line, and the separator, which the header shows."""
    start = next((index for index, text in enumerate(texts) if text.strip(BLANK + _SEPARATORS)), 0)
    if note := _SEPARATOR_NOTE.fullmatch(texts[start].strip(" ")):
        return start + 1, note[1]
    header = re.sub('"[^"]*"', "", texts[start])
    return start, max(_SEPARATORS, key=header.count)


def records(texts: Sequence[str], numbers: Sequence[int], separator: str, file: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and trimmed cells of each row that is not blank."""
    lines = (text.lstrip("\ufeff").rstrip(" ") + "\n" for text in texts)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    index = 0
    try:
        for record in reader:
            cells = [cell.strip(BLANK) for cell in record]
            if any(cells):
                yield numbers[index], cells
            index = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"this row is not valid CSV: {error}",
            fix="Close each quoted cell, and write a quote inside one twice.",
            place=Position(file, numbers[index]),
        ) from None
