"""A shell command for each item.

Items reach bash as arguments and are read through variables, so it never parses them, whatever they hold.
"""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

from towline._each.items import Item
from towline._each.placeholders import NUMBER, PARTS, UNQUOTABLE, Placeholder, find_placeholders
from towline._each.work import Needs, bash_task, short_name
from towline._warnings import warn
from towline_core.description import BundleDescription, Part
from towline_core.errors import InputError
from towline_core.wording import counted
from towline_wire.template import Row, text_hole, value_hole

T = TypeVar("T")

_VARIABLE = "_towline"
_PLAIN = re.compile(r"[\w.+/-]*")
_LONGEST_BYTES = 131_071  # of one argument, on Linux
_MOST_LOOKED_UP = 100


class Commands:
    noun = "command"
    prints = True

    def __init__(self, command: str, items: list[Item], needs: Needs) -> None:
        """There is at least one item. Without a command, or with just `{}`, the items are commands."""
        self.name = short_name(command) or "commands"
        self.count = len(items)
        self.needs = needs
        self._command = command
        self._items = items
        self._width = min(map(len, items))
        self._columns: dict[tuple[int, str], int] = {}  # for each value's place and part: its place in a row
        self._pieces: list[str | tuple[str, list[int]]] = []  # text, or the open quote and the columns to put there
        self._nested: set[int] = set()
        self._rows: list[Row]
        if command.strip() in ("", "{}"):
            self._pieces, self._rows = [(UNQUOTABLE, [0])], [(" ".join(item),) for item in items]
            _check_length([row[0] for row in self._rows])
        else:
            self._rows = self._resolve(find_placeholders(command))

    def identity(self) -> Any:
        return [self._command, self._items]

    def describe(self, number: int) -> BundleDescription:
        slots = [piece for piece in self._pieces if not isinstance(piece, str)]
        quoted = sorted({column for within, columns in slots if within != UNQUOTABLE for column in columns})
        names = " ".join(f"{_VARIABLE}{column}=${{{place}}}" for place, column in enumerate(quoted, 1))
        code = self._filled(lambda column, within: column if within == UNQUOTABLE else _reference(column, within))
        code.insert(0, f"{names}; set --; " if quoted else "")
        template = bash_task(text_hole(code), list(map(value_hole, quoted)), self.needs)
        return BundleDescription([Part(template, 0, self.count, self._rows or None)], Path.cwd(), self.name)

    def command_line(self, index: int, number: int) -> str:
        """For people, so the item is written out wherever that means the same."""
        variables: dict[int, str] = {}

        def written(column: int, within: str) -> str:
            value: str = self._rows[index][column]
            if within == UNQUOTABLE or (within == "'" and _PLAIN.fullmatch(value)):
                return value
            if column not in self._nested:
                return within[-1:] + shlex.quote(value) + within
            variables[column] = f"{_VARIABLE}{column}={shlex.quote(value)}; "
            return _reference(column, within)

        line = "".join(self._filled(written))
        return "".join(variables.values()) + line

    def _filled(self, fill: Callable[[int, str], T]) -> list[str | T]:
        """`fill` gets a column, and the quote that is open."""
        filled: list[str | T] = []
        for piece in self._pieces:
            if isinstance(piece, str):
                filled.append(piece)
                continue
            for place, column in enumerate(piece[1]):
                filled += [" " * bool(place), fill(column, piece[0])]
        return filled

    def _resolve(self, pieces: list[str | Placeholder]) -> list[Row]:
        unquotable: dict[int, str] = {}
        for piece in pieces:
            if isinstance(piece, str):
                self._pieces.append(piece)
                continue
            places = self._places(piece)
            columns = [self._columns.setdefault((place, piece.part), len(self._columns)) for place in places]
            self._pieces.append((piece.within, columns))
            self._nested.update(columns if piece.is_nested else ())
            unquotable |= dict.fromkeys(columns if piece.within == UNQUOTABLE else (), piece.written)
        values = [self._values(*column) for column in self._columns]
        for column, written in unquotable.items():
            _check_plain(values[column], written)
        for each in values:
            _check_length(each)
        self._warn_of_dashes(values)
        return list(zip(*values, strict=True))

    def _places(self, placeholder: Placeholder) -> Sequence[int]:
        position, items = placeholder.position, self._items
        if placeholder.part == NUMBER:
            return [0]
        if position and abs(position) <= self._width:
            return [position - 1 if position > 0 else position]
        if not position and max(map(len, items)) == self._width:
            return range(self._width)
        number, item = next((number, item) for number, item in enumerate(items, 1) if len(item) == self._width)
        has = f"item {number:,} has only {counted(len(item), 'value')}: {short_name(shlex.join(item))}"
        if position:
            fix = "Each list gives one value. To split its lines into more, name their separator with --colsep."
            raise InputError(f"the command has {placeholder.written}, but {has}", fix=fix)
        fix = "Give each item the same columns, or name those that you want: {1} {2}."
        raise InputError(f"the items have up to {max(map(len, items))} values, but {has}", fix=fix)

    def _values(self, place: int, part: str) -> list[str]:
        if part == NUMBER:
            return list(map(str, range(1, self.count + 1)))
        return list(map(PARTS[part], map(itemgetter(place), self._items)))

    def _warn_of_dashes(self, values: list[list[str]]) -> None:
        if " -- " in self._command + " ":
            return
        for before, piece in zip(self._pieces, self._pieces[1:], strict=False):
            if isinstance(before, str) and not isinstance(piece, str) and re.search(r"[^<>\s]\s+['\"]?\Z", before):
                dashed = (value for column in piece[1] for value in values[column] if value.startswith("-"))
                if name := next(filter(os.path.lexists, islice(dashed, _MOST_LOOKED_UP)), None):
                    warn(f"the command may take the file {name!r} for an option. If so, write ./{{}} or -- {{}}.")
                    return


def _reference(column: int, within: str) -> str:
    return f'{within[-1:]}"${_VARIABLE}{column}"{within}'


def _check_plain(values: list[str], written: str) -> None:
    if (wrong := next((value for value in values if not _PLAIN.fullmatch(value)), None)) is not None:
        where = "in arithmetic, a range or a here-document"
        cause = f"{written} stands {where}, where the item {short_name(wrong)!r} cannot be quoted"
        raise InputError(cause, fix=f"Correct the item, or begin the command with `x={written};` and write $x there.")


def _check_length(values: list[str]) -> None:
    if len(os.fsencode(longest := max(values, key=len))) > _LONGEST_BYTES:
        cause = f"item {values.index(longest) + 1:,} is too long for a command's argument: {short_name(longest)}"
        raise InputError(cause, fix="Items are separated by newlines, or with --null by NULs.")
