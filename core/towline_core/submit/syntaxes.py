"""The kinds of value that keys take: how each is parsed, and when one parse can serve every task."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from towline_core import classad
from towline_core.errors import InputError
from towline_core.submit import expressions, words
from towline_core.submit.columns import HOLE, Columns
from towline_core.submit.lines import excerpt
from towline_wire.units import KB, MB, parse_duration, parse_size

_SPACE = " \t\n"
_STRING_LITERAL = re.compile(r'"(?:\\"|[^"])*+"')
_LATE_VALUE = re.compile(r"\$\$\((?:\[(?:(?!\$\$\(\[).)*?\]|[^()]*)\)")
# Sizes for one attempt after another. Without the unit or the space, the comma is more likely a decimal one.
SIZE_LIST = re.compile(r"([0-9.]+\s*[KMGT]B?(?=\s*,)|[0-9.]+(?=\s*,\s))", re.IGNORECASE)
_LARGEST_COUNT = 2**31 - 1
_LARGEST_SIZE = 2**62


@dataclass(frozen=True)
class Syntax:
    parse: Callable[[str], Any]  # of a trimmed text that is not empty
    # Whether parsing a text and then filling its holes gives what filling and then parsing does.
    keeps_holes: Callable[[str, Columns], bool] = lambda text, columns: False
    empty: Callable[[], Any] = lambda: None

    def read(self, text: str) -> Any:
        trimmed = text.strip()
        return self.parse(trimmed) if trimmed else self.empty()


def _unless_filled_with(special: str) -> Callable[[str, Columns], bool]:
    return lambda text, columns: columns.is_solid(text) and columns.characters(text).isdisjoint(special)


def _is_never_null(text: str, columns: Columns) -> bool:
    could_be = all(piece in "/dev/null" for piece in HOLE.split(text)[::2]) and not columns.is_numeric(text)
    return columns.is_solid(text) and not (could_be and "/dev/null" in columns.fill(text))


def _expression(text: str) -> str:
    parse_before_matching(HOLE.sub("1", text))
    return expressions.standard_form(text)


def parse_before_matching(text: str) -> classad.Expression:
    """Parse an expression that may hold `$$()`. Stand-ins of equal length keep the offset of an error true."""
    return expressions.parse(_LATE_VALUE.sub(lambda late: "x" * len(late[0]), text))


def _stays_valid(text: str, columns: Columns) -> bool:
    """Holes leave an expression's syntax alone if they hold numbers, or plain text within a string."""
    outside_strings = _STRING_LITERAL.sub('""', text)
    is_plain = columns.characters(text).isdisjoint('"\\\n') and not re.search(r"\\" + HOLE.pattern, text)
    return is_plain and "'" not in outside_strings and columns.is_numeric(outside_strings)


def _boolean(text: str) -> bool:
    value = expressions.truth(text)
    if value is None:
        raise InputError(f"{excerpt(text)} is neither true nor false", fix="Write true or false.")
    return value


def whole_number(lowest: int = -_LARGEST_COUNT) -> Syntax:
    def parse(text: str) -> int:
        value = expressions.integer(text)
        if not lowest <= value <= _LARGEST_COUNT:
            raise InputError(f"{value} is out of range", fix=f"Give a number from {lowest} to {_LARGEST_COUNT}.")
        return value

    return Syntax(parse)


def one_of(*choices: str, synonyms: Mapping[str, str]) -> Syntax:
    def parse(text: str) -> str:
        choice = synonyms.get(text.lower(), text.lower())
        if choice not in choices:
            raise InputError(f"{excerpt(text)} is not known", fix=f"Choose one of: {', '.join(choices)}.")
        return choice

    return Syntax(parse)


def _request(text: str, unit: int, example: str) -> int | str | None:
    """A number of units, or an expression that only the broker can evaluate."""
    if text.lower() == "undefined":
        return None
    try:
        if parse_before_matching(text).references():
            return _expression(text)
    except classad.ClassAdSyntaxError as error:
        error.fix = f"Write it like {example}, or as a ClassAd expression."
        raise
    value = expressions.evaluate(text)
    largest = _LARGEST_COUNT if unit == 1 else _LARGEST_SIZE // unit
    if not isinstance(value, int | float) or not 0 <= value <= largest:
        raise InputError(f"{excerpt(text)} is not an amount that can be asked for", fix=f"Write it like {example}.")
    return math.ceil(value) * unit


def _count(text: str) -> int | str | None:
    return _request(text, 1, "4")


def _gpus(text: str) -> int | float | str | None:
    count = _request(text, 1, "2, or 0.5 for half of one")
    share = expressions.evaluate(text) if count == 1 else None
    return share if isinstance(share, float) and share < 1 else count


def _size(unit: int) -> Syntax:
    def parse(text: str) -> int | str | None:
        listed = SIZE_LIST.match(text)
        try:
            # HTCondor reads three decimal places.
            size = parse_size(re.sub(r"(?<=\.[0-9]{3})[0-9]+", "", listed[1] if listed else text), unit)
        except ValueError:
            return _request(text, unit, "512MB or 4GB")
        return _request(str(-(-size // unit)), unit, "512MB or 4GB")

    return Syntax(parse)


def _duration(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError:
        raise InputError(
            f"{excerpt(text)} is not a duration", fix="Write it like 90s, 20m, 2h or 1-00:00:00."
        ) from None


def _seconds(text: str) -> float:
    """HTCondor takes arithmetic on seconds."""
    seconds = expressions.evaluate(text) if "*" in text or "+" in text else None
    return float(seconds) if isinstance(seconds, int | float) and 0 <= seconds < 1e10 else _duration(text)


def _plugins(text: str) -> dict[str, str]:
    plugins: dict[str, str] = {}
    for entry in filter(str.strip, words.unquote(text).split(";")):
        schemes, _, program = entry.partition("=")
        if not (schemes.strip() and program.strip()):
            raise InputError(f"{excerpt(entry.strip())} names no plugin", fix="Write it like box,drive = plugin.py.")
        plugins |= dict.fromkeys(words.split_names(schemes.lower()), program.strip())
    return plugins


def _limits(text: str) -> dict[str, float]:
    limits: dict[str, float] = {}
    for entry in words.split_names(words.unquote(text)):
        match = re.fullmatch(r"([A-Za-z_][\w.]*)(?::([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+))?", entry, re.ASCII)
        if not match:
            raise InputError(f"{excerpt(entry)} is not a limit", fix="Write it like licence, or database:2.")
        limits[match[1].lower()] = limits.get(match[1].lower(), 0) + (float(match[2] or 1) or 1)
    return limits


TEXT = Syntax(str, _unless_filled_with(""))
NAME = Syntax(lambda text: words.unquote(text).strip() or None, _unless_filled_with('"'))
STREAM = Syntax(lambda text: None if text == "/dev/null" else text, _is_never_null)
ARGUMENTS = Syntax(words.split_arguments, _unless_filled_with(_SPACE + "\"'\\$"), list)
ENVIRONMENT = Syntax(words.split_environment, _unless_filled_with(_SPACE + "\"';$"), dict)
FILES = Syntax(words.split_files, _unless_filled_with(',"\n$'), list)
OPTIONAL_FILES = Syntax(words.split_files, FILES.keeps_holes)
REMAPS = Syntax(words.split_remaps, _unless_filled_with('";=\\'), list)
NAMES = Syntax(lambda text: words.split_names(words.unquote(text)))
EXPRESSION = Syntax(_expression, _stays_valid)
BOOLEAN = Syntax(_boolean)
TRANSFER = one_of("yes", "no", "if_needed", synonyms={"true": "yes", "always": "yes", "false": "no", "never": "no"})
WHEN = one_of("on_exit", "on_exit_or_evict", "on_success", synonyms={"always": "on_exit_or_evict", "never": "on_exit"})
COUNT = Syntax(_count)
GPUS = Syntax(_gpus)
MEMORY = _size(MB)
DISK = _size(KB)
DURATION = Syntax(_duration)
SECONDS = Syntax(_seconds)
TIME_LIMIT = Syntax(lambda text: _seconds(text) or None)
PLUGINS = Syntax(_plugins, empty=dict)
LIMITS = Syntax(_limits, empty=dict)
