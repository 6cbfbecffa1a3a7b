"""Refuse a template that cannot be filled, or whose values have the wrong types.

It is filled much later, in a sync and in a pilot that may serve other people too. Each column is checked whole,
since filling every task would take longer than storing it.
"""

from functools import cache
from types import UnionType
from typing import Any, TypedDict, Union, get_args, get_origin, get_type_hints, is_typeddict

import msgspec

from towline_core.errors import InputError
from towline_wire.command import Command
from towline_wire.template import INDEX, is_hole, varies


class _Needs(TypedDict, total=False):
    attributes: dict[str, str] | None  # the rest is checked when tasks are grouped


_SECTIONS = {"command": Command, "needs": _Needs, "delivery": dict[str, Any]}
_fields = cache(get_type_hints)


def check_template(template: dict[str, Any], rows: list[Any] | None) -> None:
    if rows and not set(map(type, rows)) <= {list, tuple}:
        raise InputError("each item row of a submission must be a list")
    chunk = _Chunk(rows or [])
    for name, kind in _SECTIONS.items():
        if is_hole(template[name]):
            raise _malformed(name, "a whole section cannot be a hole")
        chunk.check(template[name], kind, name)


class _Chunk:
    def __init__(self, rows: list[Any]) -> None:
        self._rows = rows
        self._width = min(map(len, rows), default=0)

    def check(self, template: Any, kind: Any, place: str) -> None:
        if not varies(template):
            _expect(template, kind, place)
        elif is_hole(template):
            self._check_hole(template, kind, place)
        elif isinstance(template, list):
            (entry_kind,) = get_args(_alternative(kind, list, place))
            for entry in template:
                is_spliced = is_hole(entry) and "*" in entry
                self.check(entry, _list_of(entry_kind) if is_spliced else entry_kind, place)
        else:
            kind = _alternative(kind, dict, place)
            for key, value in template.items():
                self.check(
                    value, _fields(kind).get(key, Any) if is_typeddict(kind) else get_args(kind)[1], f"{place}.{key}"
                )

    def _check_hole(self, hole: dict[str, Any], kind: Any, place: str) -> None:
        ((mark, content),) = hole.items()
        if mark != "$" and self._is_column(content):
            _expect([row[content] for row in self._rows], _list_of(kind), place)
        elif mark == "$" and isinstance(content, list) and all(map(self._is_piece, content)):
            _expect("", kind, place)
        else:
            raise _malformed(place, "it has a hole that names no column of the item rows")

    def _is_piece(self, piece: Any) -> bool:
        return isinstance(piece, str) or (type(piece) is int and piece == INDEX) or self._is_column(piece)

    def _is_column(self, value: Any) -> bool:
        return type(value) is int and 0 <= value < self._width


def _alternative(kind: Any, container: type, place: str) -> Any:
    """The one of a union's types that is a list, or an object."""
    if kind is Any:
        return list[Any] if container is list else dict[str, Any]
    for each in get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,):
        if get_origin(each) is container or (container is dict and is_typeddict(each)):
            return each
    raise _malformed(place, f"it cannot be a {container.__name__}")


def _list_of(kind: Any) -> Any:
    return list[kind]


def _expect(value: Any, kind: Any, place: str) -> None:
    try:
        msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise _malformed(place, str(error)) from None


def _malformed(place: str, why: str) -> InputError:
    cause = f"the template of this submission is malformed at {place}: {why}"
    return InputError(cause, fix="Submit with the broker's version of Towline.")
