"""Values and trees back to text."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from towline_core.classad import nodes
from towline_core.classad.lexer import CONSTANTS, ESCAPES, WORD_OPERATORS
from towline_core.classad.values import Special, Value

_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_ESCAPED = {
    **{code: f"\\{code:03o}" for code in (*range(32), 127)},
    **{ord(character): f"\\{letter}" for letter, character in ESCAPES.items()},
    ord("\\"): "\\\\",
}


def format_value(value: Value) -> str:
    """The text that evaluates to this value."""
    match value:
        case bool() | Special():
            return str(value).lower()
        case int():
            return str(int(value))
        case float():
            return repr(float(value)) if math.isfinite(value) else format_non_finite(value)
        case str():
            return quote(value, '"')
        case datetime():
            return f'absTime("{value.isoformat(timespec="seconds")}")'
        case timedelta():
            return f"relTime({value.total_seconds()!r})"
        case Mapping():
            return _record((name, format_value(item)) for name, item in value.items())
    return "{" + ", ".join(map(format_value, value)) + "}"


def format_non_finite(number: float) -> str:
    return 'real("NaN")' if math.isnan(number) else 'real("INF")' if number > 0 else 'real("-INF")'


def quote(text: str, mark: str) -> str:
    return mark + text.translate(_ESCAPED).replace(mark, f"\\{mark}") + mark


def format_name(name: str) -> str:
    reserved = name.lower() in CONSTANTS or name.lower() in WORD_OPERATORS
    return name if _PLAIN_NAME.fullmatch(name) and not reserved else quote(name, "'")


def format_tree(node: nodes.Node) -> str:
    """Text that parses to an equal tree. It needs no rules of precedence, as the tree kept its parentheses."""
    parts = [format_tree(child) for child in nodes.children(node)]
    match node:
        case nodes.Literal(value):
            overflowed = isinstance(value, float) and math.isinf(value)
            return str(value).replace("inf", "1e999") if overflowed else format_value(value)
        case nodes.Name(name, rooted):
            return "." * rooted + format_name(name)
        case nodes.Select(_, name):
            return f"{parts[0]}.{format_name(name)}"
        case nodes.Subscript():
            return "{}[{}]".format(*parts)
        case nodes.Unary(operator):
            return operator + parts[0]
        case nodes.Chain(operators):
            return parts[0] + "".join(
                f" {operator} {part}" for operator, part in zip(operators, parts[1:], strict=True)
            )
        case nodes.Conditional():
            return "{} ? {} : {}".format(*parts)
        case nodes.Call(name):
            return f"{format_name(name)}({', '.join(parts)})"
        case nodes.Group():
            return f"({parts[0]})"
        case nodes.List():
            return "{" + ", ".join(parts) + "}"
        case nodes.Record(names):
            return _record(zip(names, parts, strict=True))


def _record(entries: Iterable[tuple[str, str]]) -> str:
    return "[" + "; ".join(f"{format_name(name)} = {text}" for name, text in entries) + "]"
