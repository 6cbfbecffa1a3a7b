"""Read the items of `:::` lists, `::::` files and standard input, and combine them as GNU parallel does."""

import codecs
import csv
import math
import os
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, product

from towline._warnings import warn
from towline_core.description import MAX_TASKS
from towline_core.errors import InputError, Position
from towline_core.wording import counted
from towline_wire.units import GB, format_size

SEPARATORS = (":::", ":::+", "::::", "::::+")

Item = tuple[str, ...]  # a value from each list, or from each column

_MOST_BYTES = 2 * GB
_NO_ITEMS = "Give them after :::, as in `towline each 'gzip {}' ::: *.fq`, or in a file after ::::, or pipe them in."


def split_command(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The command's words, and the lists with their separators."""
    cut = next((position for position, word in enumerate(words) if word in SEPARATORS), len(words))
    return list(words[:cut]), list(words[cut:])


def read_items(lists: Sequence[str], *, null: bool, colsep: str | None) -> list[Item]:
    """Every combination of the lists, with the last changing fastest. Without lists, standard input is one."""
    split = None if colsep is None else _splitter(colsep)
    groups = [_paired(group) for group in _read_lists(lists or ("::::", "-"), null)]
    if (count := math.prod(map(len, groups))) > MAX_TASKS:
        fix = "Split them. To pair two lists rather than combine them, put :::+ between them."
        raise InputError(f"the items give {count:,} commands, and the limit is {MAX_TASKS:,}", fix=fix)
    if split:
        groups = [_in_columns(group, split) for group in groups]
    items = groups[0]
    for group in groups[1:]:
        items = [left + right for left, right in product(items, group)]
    return items


class _Lines(list[str]):
    """A list from a file, in which an empty value is only a blank line."""


def _read_lists(words: Sequence[str], null: bool) -> list[list[list[str]]]:
    """In groups of those that are paired."""
    starts = [position for position, word in enumerate(words) if word in SEPARATORS]
    groups: list[list[list[str]]] = []
    names: list[str] = []
    for start, end in zip(starts, [*starts[1:], len(words)], strict=True):
        separator, values = words[start], list(words[start + 1 : end])
        lists = [values]
        if separator.startswith("::::"):
            names += values
            if not values:
                raise InputError(f"no file follows {separator}", fix="Name a file of items, or - for standard input.")
            if names.count("-") > 1:
                raise InputError("standard input can give only one list", fix="Put the other in a file.")
            lists = [_read_file(name, null) for name in values]
        if not separator.endswith("+"):
            groups += [[each] for each in lists]
        elif groups:
            groups[-1] += lists
        else:
            fix = f"Begin the first list with {separator[:-1]}."
            raise InputError(f"{separator} pairs a list with the one before it, and there is none", fix=fix)
    return groups


def _paired(lists: list[list[str]]) -> list[Item]:
    items = list(zip(*lists, strict=False))
    if unpaired := sum(map(bool, chain.from_iterable(each[len(items) :] for each in lists))):
        lengths = " and ".join(f"{len(each):,}" for each in lists)
        warn(f"the paired lists have {lengths} items, which leaves out {counted(unpaired, 'item')} at the end")
    # Blank lines are dropped only now, since dropping them earlier would shift the pairs.
    return list(filter(any, items)) if all(isinstance(each, _Lines) for each in lists) else items


def _in_columns(items: list[Item], split: Callable[[str], list[str]]) -> list[Item]:
    """A row of empty cells is a spreadsheet's blank line."""
    rows = list(filter(any, (tuple(chain.from_iterable(map(split, item))) for item in items)))
    if gaps := [row for row in rows if not all(row)]:
        warn(f"--colsep leaves an empty value in {counted(len(gaps), 'item')}, first in {shlex.join(gaps[0])[:200]}")
    return rows


def _read_file(name: str, null: bool) -> _Lines:
    shown = "standard input" if name == "-" else name
    if name == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("the command has no items", fix=_NO_ITEMS)
    try:
        with open(0 if name == "-" else name, "rb", closefd=name != "-") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        fix = "After :::: come files that list items. Items themselves come after :::."
        raise InputError(f"cannot read {shown}: {error.strerror}", fix=fix) from None
    if len(data) > _MOST_BYTES:
        raise InputError(f"{shown} is larger than the limit of {format_size(_MOST_BYTES)}", fix="Split it.")
    if null:
        return _Lines(os.fsdecode(data).removesuffix("\0").split("\0"))
    return _lines(data, shown)


def _lines(data: bytes, name: str) -> _Lines:
    """File names are bytes, so what is not UTF-8 is passed on as it is."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16", "replace") if is_wide else os.fsdecode(data.removeprefix(codecs.BOM_UTF8))
    if "\0" in text:
        place = Position(name, text.count("\n", 0, text.index("\0")) + 1)
        raise InputError("this holds a NUL byte", fix="If NULs separate the items, add --null.", place=place)
    text = text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")
    lines = _Lines("" if line.isspace() else line for line in text.removesuffix("\n").split("\n"))
    padded = next((line for line in lines if line.endswith(" ")), None)
    if padded and not os.path.lexists(padded):
        warn(f"{Position(name, lines.index(padded) + 1)}: this line ends in a space, which is kept")
    return lines


def _splitter(colsep: str) -> Callable[[str], list[str]]:
    written = "\t" if colsep == r"\t" else colsep
    try:
        pattern = re.compile(re.escape(written) if len(written) == 1 else written)
    except re.error as error:
        raise InputError(f"--colsep {colsep!r} is no regular expression: {error}") from None
    if pattern.fullmatch(""):
        raise InputError(f"--colsep {colsep!r} matches between all letters", fix=r"Write it like , or '\t' or ' +'.")

    def split(line: str) -> list[str]:
        fields = pattern.split(line)[:: pattern.groups + 1]
        if '"' in line and len(written) == 1:
            with suppress(csv.Error, ValueError):  # then its quotes are not a spreadsheet's
                fields = next(csv.reader([line], delimiter=written, strict=True))
        return [field.strip(" \t") for field in fields]

    return split
