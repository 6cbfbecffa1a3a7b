"""CSV that a spreadsheet opens rightly, and in which it finds no formula."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Sequence

from towline_wire.text import one_line

# Where the comma is the decimal sign, a spreadsheet starts a cell after each semicolon. Some read full-width signs too.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])')


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([_inert(cell) for cell in row] for row in (header, *rows))
    # Excel reads UTF-8 only after a byte-order mark, which scripts are spared where it makes no difference.
    sys.stdout.buffer.write(text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig"))
    sys.stdout.flush()


def _inert(cell: object) -> object:
    return _FORMULA.sub(r"\1'", one_line(cell)) if isinstance(cell, str) else cell
