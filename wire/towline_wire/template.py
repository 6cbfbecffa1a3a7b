"""Templates: JSON with holes, which a task's index and item row fill.

A hole is an object with one of these keys, and no other:

    {"$": ["out.", 0, ".txt"]}   text; a number stands for that column, and INDEX for the task's index
    {"=": 2}                     column 2, whatever JSON it holds
    {"*": 2}                     inside a list: every entry of the list in column 2

Values are never split or evaluated again, so an item stays text whatever it holds.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

INDEX = -1

Row = Sequence[Any]
Filler = Callable[[int, Row], Any]


def text_hole(pieces: Sequence[str | int]) -> Any:
    """The pieces as one text: a plain string if none of them is a column."""
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(map(str, pieces))
    return {"$": [piece for piece in pieces if piece != ""]}


def value_hole(column: int) -> Any:
    return {"=": column}


def list_hole(column: int) -> Any:
    return {"*": column}


def is_hole(template: Any) -> bool:
    return _hole_kind(template) is not None


def varies(template: Any) -> bool:
    """Whether the template has a hole anywhere."""
    if isinstance(template, dict):
        return is_hole(template) or any(map(varies, template.values()))
    return isinstance(template, list) and any(map(varies, template))


def compile_template(template: Any) -> Filler:
    """A function from a task's index and row to the filled value. Values share their constant pieces: change none."""
    if not varies(template):
        return lambda index, row: template
    if isinstance(template, list):
        return _compile_list(template)
    kind = _hole_kind(template)
    if kind == "$":
        return _compile_text(template["$"])
    if kind is not None:
        column = template[kind]
        return lambda index, row: row[column]
    fillers = [(key, compile_template(value)) for key, value in template.items() if varies(value)]
    return lambda index, row: {**template, **{key: fill(index, row) for key, fill in fillers}}


def _hole_kind(template: Any) -> str | None:
    if isinstance(template, dict) and len(template) == 1:
        key: str = next(iter(template))
        if key in ("$", "=", "*"):
            return key
    return None


def _compile_text(pieces: Sequence[str | int]) -> Filler:
    def field(piece: str | int) -> str:
        if isinstance(piece, str):
            return piece.replace("{", "{{").replace("}", "}}")
        return "{0}" if piece == INDEX else f"{{1[{piece:d}]}}"

    return "".join(map(field, pieces)).format


def _compile_list(template: list[Any]) -> Filler:
    entries = [(_hole_kind(entry) == "*", compile_template(entry)) for entry in template]

    def fill(index: int, row: Row) -> list[Any]:
        filled: list[Any] = []
        for is_spliced, fill_entry in entries:
            if is_spliced:
                filled.extend(fill_entry(index, row))
            else:
                filled.append(fill_entry(index, row))
        return filled

    return fill
