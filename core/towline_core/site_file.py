"""Read a site file: TOML, with units on its sizes and durations, and a line for every mistake."""

import os
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from towline_core.errors import InputError, Position, did_you_mean
from towline_core.site import KINDS, KINDS_GROUP, SiteSpec
from towline_core.site_values import FieldError, KeyPath, Value
from towline_core.textfile import read_text
from towline_wire.units import KB, parse_duration, parse_size

_BARE_NUMBER = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*")
_TOML_PLACE = re.compile(r" \(at (?:line (\d+), column (\d+)|end of document)\)$")
_ASSIGNMENT = re.compile(r"\s*([\w-]+)\s*[=:]\s*([^\s\"'\[{#=][^\"#]*?)\s*(?:#.*)?")


def read_site_file(path: Path) -> SiteSpec:
    return parse_site(read_text(path, limit=256 * KB), path)


def parse_site(text: str, path: Path) -> SiteSpec:
    with toml_with_lines(text, path) as data:
        return site_from_table(data, path.absolute().parent)


def site_from_table(data: dict[str, Any], folder: Path) -> SiteSpec:
    """From what a site file in that folder says. It changes `data`."""
    _check_kind(Value(data))
    _convert_units(data)
    _anchor_ssh_files(data.get("ssh_options"), folder)
    if isinstance(file := data.get("forecast"), str) and file.strip() and "://" not in file and "\0" not in file:
        data["forecast"] = os.path.join(folder, os.path.expanduser(file))
    return SiteSpec.from_dict(data)


@contextmanager
def toml_with_lines(text: str, path: Path) -> Iterator[dict[str, Any]]:
    """Gives the file's values, and turns a `FieldError` over one of them into an error with its line."""
    data = _load(text, str(path))
    try:
        yield data
    except FieldError as error:
        raise InputError(error.cause, fix=error.fix, place=Position(str(path), _line_of(error.path, text))) from None


def _load(text: str, file: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise _syntax_error(str(error), text, file) from None
    except (RecursionError, ValueError):
        cause = "a value is nested too deeply or has too many digits"
        raise InputError(cause, fix="Check that this is a site file.", place=Position(file)) from None


def _syntax_error(message: str, text: str, file: str) -> InputError:
    place = _TOML_PLACE.search(message)
    lines = text.split("\n")
    # An error at the end of the file is better shown at the statement that never ended.
    line = int(place[1]) if place and place[1] else max((last for _, last, _ in _statements(text)), default=0) + 1
    cause = _TOML_PLACE.sub("", message)
    fix = _syntax_fix(cause, lines[line - 1])
    return InputError(f"this is not valid TOML: {cause[:1].lower()}{cause[1:]}", fix=fix, place=Position(file, line))


def _syntax_fix(cause: str, line: str) -> str:
    if re.match(r"\s*\[+\s*shapes\s*\]", line):
        return "Start each shape with the line [[shapes]]."
    if cause.startswith("Cannot"):
        return "Give each key and table once. A further shape starts with its own [[shapes]] line."
    if re.search("[\u2018\u2019\u201c\u201d\u00a0]", line):
        return "Retype the line with straight quotes and plain spaces."
    if "\\" in line:
        return "Put text that holds a backslash in 'single quotes'."
    if assignment := _ASSIGNMENT.fullmatch(line):
        key, value = assignment.groups()
        plain = re.fullmatch(r"\d+|true|false", value, re.IGNORECASE)
        return f"Write {key} = {value.lower()}." if plain else f'Write {key} = "{value}".'
    return 'Write each line as key = value, with text in "quotes", and close every quote and bracket.'


def _check_kind(site: Value) -> None:
    kind = site.raw.get("kind")
    if not isinstance(kind, str) or kind in KINDS:
        return
    known = [*KINDS, *sorted(entry_points(group=KINDS_GROUP).names)]
    if kind not in known:
        fix = did_you_mean(kind, known) or f"The kinds that are installed are {', '.join(known)}."
        raise site.child("kind").error(f"unknown kind {kind!r}", fix)


def _anchor_ssh_files(words: object, folder: Path) -> None:
    """ssh will run in another folder, and without a shell to expand a tilde."""
    if isinstance(words, list):
        for index, word in enumerate(words[1:], 1):
            if words[index - 1] in ("-F", "-i") and isinstance(word, str) and word not in ("", "none"):
                words[index] = os.path.join(folder, os.path.expanduser(word) if "\0" not in word else word)


def _convert_units(data: dict[str, Any]) -> None:
    """Replace written sizes, durations and times by bytes and seconds."""
    site = Value(data)
    for key in ("idle_timeout", "orphan_timeout", "spread_after"):
        if isinstance(data.get(key), str):
            data[key] = _parsed(site.child(key), parse_duration, "20m")
    shapes = data.get("shapes")
    for index, shape in enumerate(shapes if isinstance(shapes, list) else ()):
        for key, parse, units in (("walltime", parse_duration, ("m", "h")), ("memory", parse_size, ("MB", "GB"))):
            if isinstance(shape, dict) and key in shape:
                shape[key] = with_unit(site.child("shapes").child(index).child(key), parse, units)
        for key in ("reservation_start", "reservation_end"):
            if isinstance(shape, dict) and key in shape:
                shape[key] = _moment(site.child("shapes").child(index).child(key))


def _moment(value: Value) -> float:
    """A time without an offset is this machine's local time."""
    with suppress(TypeError, ValueError, OverflowError, OSError):
        return (value.raw if isinstance(value.raw, datetime) else datetime.fromisoformat(value.raw)).timestamp()
    raise value.must_be("a date and a time", "2031-05-04T09:00:00+02:00")


def with_unit(value: Value, parse: Callable[[str], float], units: tuple[str, str]) -> float:
    """Batch systems disagree about what a bare number counts, so it is refused."""
    if bare := _BARE_NUMBER.fullmatch(str(value.raw)):
        choices = " or ".join(f'"{bare[1]}{unit}"' for unit in units)
        raise value.error(f"{value.key} = {bare[1]} has no unit", f"Say which you mean, such as {choices}.")
    return _parsed(value, parse, f"2{units[1]}")


def _parsed(value: Value, parse: Callable[[str], float], example: str) -> float:
    try:
        return parse(value.text(f'"{example}"'))
    except ValueError as error:
        cause, _, advice = str(error).rpartition("; ")
        raise value.error(f"{value.key}: {cause}", f"{advice[:1].upper()}{advice[1:]}.") from None


def _line_of(path: KeyPath, text: str) -> int | None:
    """The line that sets this key, or else the one that starts the nearest table around it."""
    lines: dict[KeyPath, int] = {}
    table: KeyPath = ()
    entries: dict[KeyPath, int] = {}
    for first, _, source in _statements(text):
        keys = _keys(tomllib.loads(source))
        if source.lstrip().startswith("["):
            # [shapes.x] extends the latest shape.
            table = keys = (keys[0], entries[keys[:1]], *keys[1:]) if keys[1:] and keys[:1] in entries else keys
            if source.lstrip().startswith("[["):
                entries[keys] = entries.get(keys, -1) + 1
                table = keys = (*keys, entries[keys])
        else:
            keys = table + keys
        for length in range(1, len(keys) + 1):
            lines.setdefault(keys[:length], first)
    return next((lines[path[:length]] for length in range(len(path), 0, -1) if path[:length] in lines), None)


def _keys(statement: Any) -> KeyPath:
    """The dotted key of a single parsed statement."""
    if not isinstance(statement, dict) or len(statement) != 1:
        return ()
    [(key, value)] = statement.items()
    return (key, *_keys(value))


def _statements(text: str) -> Iterator[tuple[int, int, str]]:
    """Each statement's first line, last line and source. tomllib reports no positions, so it is fed piece by piece."""
    pending: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        pending.append(line)
        if len(pending) == 1 or re.search(r"\"\"\"|'''|[\]}]", line):
            source = "\n".join(pending)
            with suppress(tomllib.TOMLDecodeError):
                tomllib.loads(source)
                yield number - len(pending) + 1, number, source
                pending = []
