"""`if`, `elif`, `else` and `endif`."""

import operator
import re
from dataclasses import dataclass

from towline_core.errors import InputError
from towline_core.submit import expressions
from towline_core.submit.lines import Line, excerpt
from towline_core.submit.macros import Expander
from towline_core.submit.references import NAME

# The HTCondor release whose language `if version` is answered for.
LANGUAGE_VERSION = (25, 7, 2)

_KEYWORD = re.compile(r"(if|elif|else|endif)(?:\s+(?!=|\s)(.*))?", re.IGNORECASE)
_DEFINED = re.compile(r"defined(?:\s+(.*))?", re.IGNORECASE)
_VERSION = re.compile(r"version\s*([<>=!]=|[<>])\s*v?([0-9]{1,9})\.([0-9]{1,9})(?:\.([0-9]{1,9}))?", re.IGNORECASE)
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}


@dataclass
class _Block:
    opening: Line
    is_live: bool  # whether the present branch is the one to run
    is_settled: bool  # whether no later branch can be
    has_else: bool = False


class Conditions:
    """The open `if` blocks of one file."""

    def __init__(self, expander: Expander) -> None:
        self._expander = expander
        self._blocks: list[_Block] = []

    @property
    def is_live(self) -> bool:
        return not self._blocks or self._blocks[-1].is_live

    def take(self, line: Line) -> bool:
        """Follow the line if it is part of an `if` block's frame, and say whether it was."""
        match = _KEYWORD.fullmatch(line.text)
        if not match:
            return False
        keyword, condition = match[1].lower(), match[2] or ""
        if keyword in ("else", "endif") and condition and not condition.startswith("#"):
            raise InputError(f"{excerpt(condition)} follows {keyword}", fix="For another condition, write elif.")
        if keyword == "if":
            self._blocks.append(_Block(line, is_live=False, is_settled=not self.is_live))
        elif not self._blocks:
            raise InputError(f"this {keyword} has no if", fix="Remove it, or add the if.")
        if keyword == "endif":
            self._blocks.pop()
        else:
            self._enter_branch(keyword, condition, line)
        return True

    def _enter_branch(self, keyword: str, condition: str, line: Line) -> None:
        block = self._blocks[-1]
        if block.has_else:
            raise InputError(f"this {keyword} follows an else", fix="Make else the last branch before endif.")
        block.has_else = keyword == "else"
        block.is_live = not block.is_settled and (block.has_else or self._holds(condition, line))
        block.is_settled |= block.is_live

    def close(self) -> None:
        if self._blocks:
            raise InputError("this if has no endif", fix="Add one.", place=self._blocks[-1].opening.place())

    def _holds(self, condition: str, line: Line) -> bool:
        if not condition:
            raise InputError("the condition is missing", fix="Write it like: if defined name")
        text = self._expander.expand(condition, line.place()).strip()
        if text.startswith("!") and not text[1:].lstrip().startswith("("):
            return not self._test(text[1:].strip())
        return self._test(text)

    def _test(self, text: str) -> bool:
        if defined := _DEFINED.fullmatch(text):
            return self._is_defined(defined[1] or "")
        if version := _VERSION.fullmatch(text):
            wanted = tuple(int(field) for field in version.groups()[1:] if field)
            return bool(_COMPARISONS[version[1]](LANGUAGE_VERSION[: len(wanted)], wanted))
        result = expressions.truth(text) if text else False
        if result is None:
            raise InputError(
                f"{excerpt(text)} is neither true nor false",
                fix='Write it like: if defined name, if $(flag), if $(n) > 2, or if "$(mode)" == "fast".',
            )
        return result

    def _is_defined(self, name: str) -> bool:
        if not NAME.fullmatch(name) or expressions.truth(name) is not None:
            return bool(name)  # the value of `defined $(name)`
        return self._expander.is_defined(name)
