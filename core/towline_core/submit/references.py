"""Find the macro references in a text: `$(name)`, `$(name:default)` and functions such as `$INT(name)`."""

import re
from functools import lru_cache
from typing import NamedTuple

NAME = re.compile(r"[A-Za-z0-9_./]+")
_FUNCTIONS = "ENV|INT|REAL|STRING|EVAL|CHOICE|SUBSTR|RANDOM_CHOICE|RANDOM_INTEGER|BASENAME|DIRNAME|F(?i:[abdfnpquwx]*)"
# `$$(` is matched only to be passed over: it belongs to the broker.
_OPENING = re.compile(rf"\$(\$|{_FUNCTIONS})?\(")


class Reference(NamedTuple):
    function: str  # empty for a plain macro
    body: str

    def __str__(self) -> str:
        return f"${self.function}({self.body})"


@lru_cache(maxsize=1024)
def split_references(text: str) -> tuple[str | Reference, ...]:
    """The text as literal pieces and outermost references."""
    closing = _closing_parentheses(text)
    pieces: list[str | Reference] = []
    done = 0
    for opening in _OPENING.finditer(text):
        end = closing.get(opening.end())
        if opening.start() >= done and opening[1] != "$" and end is not None:
            pieces += [text[done : opening.start()], Reference(opening[1] or "", text[opening.end() : end])]
            done = end + 1
    return (*pieces, text[done:])


def _closing_parentheses(text: str) -> dict[int, int]:
    """For the offset after each `(`, the offset of its `)`."""
    closing = {}
    still_open = []
    for match in re.finditer(r"[()]", text):
        if match[0] == "(":
            still_open.append(match.end())
        elif still_open:
            closing[still_open.pop()] = match.start()
    return closing
