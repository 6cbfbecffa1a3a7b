"""What the reader knows so far: the macros, and the bundle that is taking shape."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from towline_core.description import BundleDescription
from towline_core.errors import InputError, Position
from towline_core.submit.limits import MAX_FILE_SIZE, MAX_VALUE_LENGTH
from towline_core.textfile import read_text
from towline_wire.units import format_size

_COMMENT = re.compile(rb"^[ \t]*#[^\n\0]*[^\n\0\\]", re.MULTILINE)  # less a backslash that continues it
_REFERENCE = re.compile(r"(?<!\$)\$\(([\w./]+)(?::((?:[^()]|\([^()]*\))*+))?\)")


@dataclass(frozen=True)
class Macro:
    name: str  # as spelled
    text: str  # not yet expanded
    place: Position  # of the text


@dataclass(frozen=True)
class Inline:
    """A submit description within a DAG file."""

    text: str
    place: Position  # of its first line


@dataclass
class State:
    bundle: BundleDescription
    number: int
    environ: Mapping[str, str]
    allow_commands: bool
    builtins: Mapping[str, str]
    now: float = field(default_factory=time.time)  # from which a time of day counts
    macros: dict[str, Macro] = field(default_factory=dict)  # by lower-case name, like the sets below
    referenced: set[str] = field(default_factory=set)  # the names that a `$(...)` asked for
    consulted: set[str] = field(default_factory=set)  # the names that were read as keys
    outranked: dict[str, Macro] = field(default_factory=dict)  # by a spelling of a key, the line that beat it
    undefined: dict[str, Macro] = field(default_factory=dict)  # references that gave nothing, and their places
    quoted_row: Position | None = None  # an item whose quotes were kept, which may explain a later error
    _said: set[str] = field(default_factory=set)

    def define(self, name: str, text: str, place: Position) -> None:
        """Set a macro. Only its references to itself are expanded now, so that it can build on its old value."""
        key = name.lower()
        old = self.macros[key].text if key in self.macros else ""
        length = len(text)

        def replace(reference: re.Match[str]) -> str:
            nonlocal length
            if reference[1].lower() != key:
                return reference[0]
            length += len(old)
            check_length(length)
            return old or reference[2] or ""

        self.macros[key] = Macro(name, _REFERENCE.sub(replace, text), place)

    def note_undefined(self, name: str, place: Position) -> None:
        self.undefined.setdefault(name.lower(), Macro(name, "", place))

    def read(self, name: str, limit: int) -> str:
        """The text of a file that the bundle is made from."""
        return _read(self._source(name), name, limit)

    def read_statements(self, name: str) -> str:
        return read_statements(self._source(name), name)

    def _source(self, name: str) -> Path:
        path = self.bundle.folder / name
        if self._is_new(str(path)):
            self.bundle.sources.append(path)
        return path

    def warn(self, place: Position, text: str) -> None:
        warning = f"{Position(place.file, place.line)}: {text}"
        if self._is_new(warning):
            self.bundle.warnings.append(warning)

    def refuse(self, error: InputError) -> None:
        """Note something that can be expanded, but would not run as it does under HTCondor."""
        if self._is_new(str(error)):
            self.bundle.refusals.append(error)

    def _is_new(self, message: str) -> bool:
        is_new = message not in self._said
        self._said.add(message)
        return is_new


def _read(path: Path, name: str, limit: int) -> str:
    try:
        return read_text(path, limit=limit)
    except InputError as error:
        error.place = error.place and Position(name, error.place.line)
        raise


def read_statements(path: Path, name: str) -> str:
    """A comment may be in any encoding: old files often name their author in Latin-1. Errors call the file `name`."""
    try:
        return _read(path, name, MAX_FILE_SIZE)
    except InputError as error:
        if error.place is None or not path.is_file():
            raise
        data = _COMMENT.sub(b"#", path.read_bytes().replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
        text = data.decode("utf-8-sig", errors="surrogateescape")
        if unusable := re.search("[\0\udc80-\udcff]", text):
            error.place = Position(name, text.count("\n", 0, unusable.start()) + 1)
            raise
        return text


def check_length(length: int) -> None:
    if length > MAX_VALUE_LENGTH:
        raise InputError(
            f"this value expands to more than the limit of {format_size(MAX_VALUE_LENGTH)}",
            fix="Pass long values in a file.",
        )
