"""A submission's items, from any iterable or a data frame."""

import dataclasses
import datetime
import os
import re
import struct
from collections.abc import Iterable, Mapping
from itertools import islice
from operator import itemgetter
from typing import Any

from towline_core.description import MAX_TASKS
from towline_core.errors import InputError

# Values of exactly these types need no look at each one, which would cost more than storing its task.
_PLAIN = frozenset({str, int, float, bool})


class Items:
    """`given` has each task's item as the user knows it, and `names` are those that `$(name)` may use."""

    def __init__(self, items: Iterable[Any] | None, count: int | None) -> None:
        if items is not None and count is not None:
            raise InputError("give items or count, not both")
        self.given = None if items is None else _listed(items)
        self.count = len(self.given) if self.given is not None else 1 if count is None else count
        if not hasattr(self.count, "__index__") or not 1 <= self.count <= MAX_TASKS:
            raise InputError(f"a bundle has 1 to {MAX_TASKS:,} tasks, not {self.count!r}")
        self.count = int(self.count)
        kinds = set(map(type, self.given or ()))
        self._are_plain = bool(kinds) and kinds <= _PLAIN
        self._entries: list[Any] = self.given or []
        if not self._are_plain and kinds != {dict}:
            self._entries = list(map(_as_mapping, self._entries))
        keys = ["item"] if self._are_plain else _common_keys(self._entries)
        self._keys = {_macro_name(key): key for key in keys} | {str(key): key for key in keys}
        self.names = list(self._keys)
        self._none_is_blank = _is_frame(items)

    def column(self, name: str) -> list[str]:
        values = self._entries if self._are_plain else list(map(itemgetter(self._keys[name]), self._entries))
        if set(map(type, values)) <= _PLAIN and "\0" not in "".join(texts := list(map(str, values))):
            return texts
        return ["" if value is None and self._none_is_blank else as_text(value) for value in values]


def as_text(value: Any) -> str:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    text = os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)
    if "\0" in text:
        raise InputError(f"{text!r} holds a NUL character, which no argument, path or variable can")
    return text


def _listed(items: Any) -> list[Any]:
    if _is_frame(items):
        return _rows(items.collect() if hasattr(type(items), "collect") else items)
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InputError("items must hold one entry for each task", fix='Write it like [{"seed": 1}, {"seed": 2}].')
    return list(islice(items, MAX_TASKS + 1))


def _common_keys(entries: list[Mapping[Any, Any]]) -> list[Any]:
    keys = entries[0].keys() if entries else {}.keys()
    for index, entry in enumerate(entries):
        if entry.keys() != keys:
            raise InputError(f"item {index} has the keys {list(entry)}, but item 0 has {list(keys)}")
    return list(keys)


def _as_mapping(item: Any) -> Mapping[Any, Any]:
    if isinstance(item, Mapping):
        return item
    if isinstance(item, tuple) and hasattr(item, "_asdict"):
        return {"item": item, **item._asdict()}
    if isinstance(item, tuple):
        return {"item": item, **{f"item.{place}": value for place, value in enumerate(item)}}
    if dataclasses.is_dataclass(item):
        return {"item": item, **{field.name: getattr(item, field.name) for field in dataclasses.fields(item)}}
    return {"item": item}


def _macro_name(key: Any) -> str:
    """So that the column `learning rate` is `$(learning_rate)`, and the column 0 is `$(item.0)`."""
    name = re.sub(r"[^\w.]", "_", str(key))
    return f"item.{name}" if name[:1].isdigit() else name


def _is_frame(items: Any) -> bool:
    # On the type, since a pandas Series answers to the names of its labels.
    return hasattr(type(items), "columns") and not isinstance(items, Mapping)


def _rows(frame: Any) -> list[dict[Any, Any]]:
    """Column by column, because a row of pandas would turn its integers into floats."""
    if hasattr(frame, "to_pylist"):  # Arrow
        return list(frame.to_pylist())
    names = list(frame.columns)
    if len(set(names)) < len(names):
        raise InputError(f"some columns of the items share a name: {names}", fix="Rename one.")
    columns = {name: _values(frame[name]) for name in names}
    if hasattr(frame, "reset_index"):
        levels = [name for name in frame.index.names if name is not None and name not in columns]
        columns = {name: _values(frame.index.get_level_values(name)) for name in levels} | columns
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _values(column: Any) -> list[Any]:
    values = list(column.to_list())
    if hasattr(column, "isna"):
        values = [None if is_missing else value for value, is_missing in zip(values, column.isna(), strict=True)]
        present = [value for value in values if value is not None]
        # One gap is enough for pandas to make a column of integers into floats.
        if len(present) < len(values) and all(type(value) is float and _is_exact_integer(value) for value in present):
            return [None if value is None else int(value) for value in values]
    if str(column.dtype).lower() == "float32":
        return [None if value is None else _shortest(value) for value in values]
    return values


def _is_exact_integer(value: float) -> bool:
    return value.is_integer() and abs(value) < 2**53


def _shortest(value: float) -> float:
    """A 32-bit 0.1, in place of the 0.10000000149011612 that it widens to."""
    candidates = (float(f"{value:.{digits}g}") for digits in range(6, 10))
    return next((each for each in candidates if abs(each) < 3.4e38 and _narrowed(each) == value), value)


def _narrowed(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])
