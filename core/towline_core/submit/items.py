"""Get a queue statement's items from where it says: the file itself, a list, a command or the folder."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from towline_core.csv_rows import BLANK
from towline_core.errors import InputError, Position
from towline_core.submit import words
from towline_core.submit.commands import command_output
from towline_core.submit.csv_table import read_csv
from towline_core.submit.limits import MAX_ITEM_LIST_SIZE, MAX_PATTERN_LENGTH
from towline_core.submit.lines import Line, excerpt
from towline_core.submit.queue import Queue
from towline_core.submit.rows import Listing, Table, check_header, split_rows, table_layout
from towline_core.submit.spreadsheets import SpreadsheetCheck, without_header
from towline_core.submit.state import State
from towline_core.textfile import read_standard_input


@dataclass
class Items:
    columns: dict[str, Sequence[str]]  # by lower-case variable
    indexes: range  # each item's place in the list before it was sliced
    why_none: str


def load_items(queue: Queue, line: Line, following: Iterator[Line], state: State) -> Items:
    """`following` gives the lines after the statement, of which a list in parentheses takes some."""
    if not queue.keyword:
        return Items({}, range(1), "")
    listing = _listing(queue, line, following, state)
    table = _rows(listing, queue, state) if queue.keyword == "from" else _words(listing, queue, line.place(), state)
    total = len(table.columns[0])
    selected = {
        name.lower(): column[queue.selection] for name, column in zip(table.variables, table.columns, strict=True)
    }
    why_none = f"its slice selects none of the {total:,} items" if total else _why_empty(listing, queue, state)
    return Items(selected, range(total)[queue.selection], why_none)


def _why_empty(listing: Listing, queue: Queue, state: State) -> str:
    if queue.keyword != "matching":
        return f"{'its list' if listing.is_inline else listing.file} has no items"
    kind = {"files": "no file", "dirs": "no folder"}.get(queue.option, "nothing")
    return f"{kind} in {state.bundle.folder} matches {excerpt(' '.join(listing.texts).strip())}"


def _listing(queue: Queue, line: Line, following: Iterator[Line], state: State) -> Listing:
    if queue.items.startswith("("):
        lines = _between_parentheses(line._replace(text=queue.items[1:]), following)
        return Listing(line.file, [entry.text for entry in lines], [entry.number for entry in lines], is_inline=True)
    if queue.keyword != "from":
        return Listing(line.file, [queue.items], [line.number], is_inline=True)
    if queue.items == "-":
        name, text = "standard input", _standard_input()
    elif queue.items.endswith("|"):
        name, text = queue.items, command_output(queue.items[:-1].strip(), state)
    else:
        name = words.unquote(queue.items)
        text = state.read(name, MAX_ITEM_LIST_SIZE)
    texts = text.split("\n")
    return Listing(name, texts, range(1, len(texts) + 1))


@cache
def _standard_input() -> str:
    """Kept, because a file is read again if its bundle gets another number than was expected."""
    return read_standard_input(limit=MAX_ITEM_LIST_SIZE)


def _between_parentheses(first: Line, following: Iterator[Line]) -> list[Line]:
    if first.text.endswith(")"):
        return [first._replace(text=first.text[:-1])]
    lines = [first]
    for line in following:
        if line.text.startswith(")"):
            return lines
        lines.append(line)
    has_comment = re.search(r"\)\s*#", first.text)
    fix = "A comment needs a line of its own." if has_comment else "End it with a ) on a line of its own."
    raise InputError("this list is never closed", fix=fix)


def _rows(listing: Listing, queue: Queue, state: State) -> Table:
    if queue.option == "csv":
        return read_csv(listing, queue, state)
    has_header, separator = table_layout(queue) if queue.option else (False, None)
    rows, variables = listing.rows(), queue.variables or ["item"]
    if has_header and rows:
        header = rows.pop(0)
        variables = check_header([name.strip(BLANK) for name in header.split(separator)], listing.place(header))
    elif not queue.selection.start:
        rows = without_header(rows, variables, listing, state)
    table = split_rows(rows, variables, separator)
    if separator in (None, ","):
        chosen = Table(variables, [column[queue.selection] for column in table.columns])
        SpreadsheetCheck(rows[queue.selection], chosen, listing, state).run()
    return table


def _words(listing: Listing, queue: Queue, place: Position, state: State) -> Table:
    items = words.split_names(" ".join(listing.texts))
    if queue.keyword == "matching":
        items = _matches(items, queue.option, place, state)
    elif any(item.count('"') % 2 for item in items):
        state.warn(place, "quotes do not group the words of an `in` list; use `from`, with an item on each line")
    first, *others = queue.variables or ["item"]
    if others:
        state.warn(place, f"`{queue.keyword}` sets only {first}; use `from` for several variables")
    return Table([first, *others], [items, *[[""] * len(items)] * len(others)])


def _matches(patterns: list[str], option: str, place: Position, state: State) -> list[str]:
    matches: dict[str, None] = {}
    for pattern in patterns:
        names = _glob(pattern, state.bundle.folder)
        if option in ("files", "dirs"):
            names = [name for name in names if name.endswith("/") == (option == "dirs")]
        if not names:
            state.warn(place, f"{excerpt(pattern)} matches nothing")
        matches.update(dict.fromkeys(names))
    for name in matches:
        if not words.is_text(name):
            raise InputError(f"the file name {excerpt(name)} is not UTF-8", fix="Rename the file.")
    return list(matches)


def _glob(pattern: str, folder: Path) -> list[str]:
    """The names that match, sorted as text. As under HTCondor, a folder's name ends in a slash."""
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise InputError(f"this pattern is longer than {MAX_PATTERN_LENGTH:,} characters", fix="Use a shorter one.")
    unescaped = re.sub(r"\\(.)", lambda escape: glob.escape(escape[1]), pattern.replace("[^", "[!"))
    names = [name.replace(os.sep, "/") for name in glob.glob(unescaped, root_dir=folder)]
    return sorted(name.removesuffix("/") + "/" if os.path.isdir(folder / name) else name for name in names)
