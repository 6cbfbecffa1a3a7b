"""Get a queue statement's items from where it says: the file itself, a list, a command or the folder."""

import glob
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from towline_core.errors import InputError, Position
from towline_core.submit import words
from towline_core.submit.commands import command_output
from towline_core.submit.limits import MAX_ITEM_LIST_SIZE
from towline_core.submit.lines import Line, excerpt
from towline_core.submit.queue import Queue
from towline_core.submit.rows import Listing, split_rows
from towline_core.submit.state import State
from towline_core.submit.tables import read_table


@dataclass
class Items:
    columns: dict[str, Sequence[str]]  # by lower-case variable
    indexes: range  # each item's place in the list before it was sliced
    why_none: str


def load_items(queue: Queue, line: Line, following: Iterator[Line], state: State) -> Items:
    """`following` gives the lines after the statement, of which a list in parentheses takes some."""
    if not queue.keyword:
        return Items({}, range(1), "")
    if queue.keyword == "from":
        listing = _listing(queue, line, following, state)
        variables, columns = (read_table if queue.option else split_rows)(listing, queue, state)
        why_none = "its list has no items" if listing.file == line.file else f"{listing.file} has no items"
    else:
        variables, columns, why_none = _words(queue, line, following, state)
    total = len(columns[0])
    indexes = range(total)[queue.selection]
    if total and not indexes:
        why_none = f"its slice selects none of the {total:,} items"
    selected = {name.lower(): column[queue.selection] for name, column in zip(variables, columns, strict=True)}
    return Items(selected, indexes, why_none)


def _inline(queue: Queue, line: Line, following: Iterator[Line]) -> list[Line]:
    """The lines between a list's parentheses."""
    if queue.items.endswith(")"):
        return [line._replace(text=queue.items[1:-1].strip())]
    lines = [line._replace(text=queue.items[1:].strip())]
    for entry in following:
        if entry.text.startswith(")"):
            return lines
        lines.append(entry)
    raise InputError("this list is never closed", fix="End it with a ) on a line of its own.")


def _listing(queue: Queue, line: Line, following: Iterator[Line], state: State) -> Listing:
    if queue.items.startswith("("):
        lines = _inline(queue, line, following)
        return Listing(line.file, [entry.text for entry in lines], [entry.number for entry in lines])
    if queue.items == "-":
        name, text = "standard input", sys.stdin.read().replace("\r\n", "\n")
    elif queue.items.endswith("|"):
        name, text = queue.items, command_output(queue.items[:-1].strip(), state)
    else:
        name = words.unquote(queue.items)
        text = state.read(name, MAX_ITEM_LIST_SIZE)
    texts = text.split("\n")
    return Listing(name, texts, range(1, len(texts) + 1))


def _words(
    queue: Queue, line: Line, following: Iterator[Line], state: State
) -> tuple[list[str], list[Sequence[str]], str]:
    texts = [entry.text for entry in _inline(queue, line, following)] if queue.items[0] == "(" else [queue.items]
    items = words.split_names(" ".join(texts))
    why_none = "its list has no items"
    if queue.keyword == "matching":
        kind = {"files": "no file", "dirs": "no folder"}.get(queue.option, "nothing")
        why_none = f"{kind} in {state.bundle.folder} matches {excerpt(' '.join(items))}"
        items = _matches(items, queue.option, line.place(), state)
    elif any(item.startswith('"') != item.endswith('"') for item in items):
        state.warn(line.place(), "quotes do not group the words of an `in` list; use `from` with an item on each line")
    first, *others = queue.variables or ["item"]
    if others:
        state.warn(line.place(), f"`{queue.keyword}` sets only {first}; use `from` for several variables")
    return [first, *others], [items, *([""] * len(items) for _ in others)], why_none


def _matches(patterns: list[str], option: str, place: Position, state: State) -> list[str]:
    matches: dict[str, None] = {}
    for pattern in patterns:
        names = [name.rstrip("/") or name for name in glob.glob(pattern, root_dir=state.bundle.folder)]
        if option in ("files", "dirs"):
            names = [name for name in names if os.path.isdir(state.bundle.folder / name) == (option == "dirs")]
        if not names and len(patterns) > 1:
            state.warn(place, f"{excerpt(pattern)} matches nothing")
        matches.update(dict.fromkeys(sorted(names)))
    for name in matches:
        if not words.is_text(name):
            raise InputError(f"the file name {excerpt(name)} is not UTF-8", fix="Rename the file.")
    return list(matches)
