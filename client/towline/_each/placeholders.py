"""Find GNU parallel's placeholders in a shell command, and the quotes that each stands in."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass

from towline_core.errors import InputError

NUMBER = "#"
UNQUOTABLE = "(("  # arithmetic, a range in braces or a here-document, where quotes would not be taken off

_PLACEHOLDER = re.compile(r"\{(?:(?P<position>-?[1-9][0-9]{0,5})?(?P<part>\.|/|//|/\.)?|(?P<number>#))\}")
_UNSUPPORTED = re.compile(r"\{%\}|\{-?[0-9]*=.*?=\}")
_SHELL_PARAMETER = re.compile(r"\$\{(?:[0-9]+|#)\}")
_HERE_DOCUMENT = re.compile(r"<<-?[ \t]*([^\s;&|<>()]+)")
_RANGE_BEFORE, _RANGE_AFTER = re.compile(r"(\{\w+|\})\.\.\Z"), re.compile(r"\.\.(\w+\}|\{)")
_COMMENT = "#"
_QUOTES = ("'", '"', "$'")
_EXPANSIONS = ("$((", "$(", "${", "`")
_IN_CODE = (*_EXPANSIONS, "((", "(", *_QUOTES)
# For each thing that may be open: what ends it, and what may begin within it.
_NESTING: dict[str, tuple[str | None, tuple[str, ...]]] = {
    "": (None, _IN_CODE),
    "(": (")", _IN_CODE),
    "$(": (")", _IN_CODE),
    "`": ("`", _IN_CODE),
    "((": ("))", ("$((", "$(", "(", "`")),
    "$((": ("))", ("$((", "$(", "(", "`")),
    "${": ("}", (*_EXPANSIONS, *_QUOTES)),
    '"': ('"', _EXPANSIONS),
    "'": ("'", ()),
    "$'": ("'", ()),
    _COMMENT: ("\n", ()),
}


def _stem(path: str) -> str:
    stem, dot, extension = path.rpartition(".")
    return stem if dot and "/" not in extension else path


def _folder(path: str) -> str:
    return posixpath.dirname(path.rstrip("/")) or ("/" if path.startswith("/") else ".")


PARTS: dict[str, Callable[[str], str]] = {
    "": str,
    ".": _stem,
    "/": posixpath.basename,
    "//": _folder,
    "/.": lambda path: _stem(posixpath.basename(path)),
}


@dataclass(frozen=True)
class Placeholder:
    written: str
    position: int | None  # from 1, or from -1 at the end; None for all of an item's values
    part: str  # a key of `PARTS`, or `NUMBER`
    within: str  # the quote that is open, or `UNQUOTABLE`, or nothing
    is_nested: bool = False  # in backticks or `${}`, where quoted text does not always stay as it is


def find_placeholders(command: str) -> list[str | Placeholder]:
    """The command in pieces. One without a placeholder gets `{}` at its end."""
    scanner = _Scanner(command)
    pieces = scanner.scan()
    return pieces if scanner.has_found else [command.rstrip() + " ", Placeholder("{}", None, "", "")]


class _Scanner:
    def __init__(self, command: str) -> None:
        self.has_found = False
        self._text = command
        self._at = self._taken = self._document_end = 0
        self._open = [""]
        self._delimiters: list[str] = []  # of the here-documents that begin on the next line
        self._pieces: list[str | Placeholder] = []

    def scan(self) -> list[str | Placeholder]:
        while self._at < len(self._text):
            if found := _PLACEHOLDER.match(self._text, self._at):
                self._take(found)
            elif found := _UNSUPPORTED.match(self._text, self._at):
                fix = "There are {}, {.}, {/}, {//}, {/.}, {#} and {1}. For more, use the shell: f={}; echo ${f%%.*}"
                raise InputError(f"GNU parallel's {found[0]} is not supported", fix=fix)
            else:
                self._at += 1 if self._at < self._document_end else self._step()
        if self._open[-1] in _QUOTES:
            fix = "Its words are joined and read by a shell again. Quote it whole, or add --quote."
            raise InputError(f"the command never closes its {self._open[-1]}: {self._text}", fix=fix)
        return [*self._pieces, self._text[self._taken :]]

    def _take(self, found: re.Match[str]) -> None:
        self.has_found = True
        self._at = found.end()
        if self._open[-1] != _COMMENT:
            position = int(found["position"]) if found["position"] else None
            part, is_nested = found["number"] or found["part"] or "", "`" in self._open or "${" in self._open
            placeholder = Placeholder(found[0], position, part, self._within(found), is_nested)
            self._pieces += [self._text[self._taken : found.start()], placeholder]
            self._taken = found.end()

    def _within(self, found: re.Match[str]) -> str:
        if self._open[-1] in _QUOTES:
            return self._open[-1]
        is_range = _RANGE_BEFORE.search(self._text, 0, found.start()) or _RANGE_AFTER.match(self._text, found.end())
        return UNQUOTABLE if is_range or found.start() < self._document_end or self._is_arithmetic() else ""

    def _is_arithmetic(self) -> bool:
        return next(opened for opened in reversed(self._open) if opened != "(").endswith("((")

    def _step(self) -> int:
        """Gives how many characters it has read."""
        text, at, opened = self._text, self._at, self._open[-1]
        closer, openers = _NESTING[opened]
        if text[at] == "\\" and opened not in ("'", _COMMENT):
            return 2
        if closer and text.startswith(closer, at):
            self._open.pop()
            return 0 if opened == _COMMENT else len(closer)
        if openers and (parameter := _SHELL_PARAMETER.match(text, at)):
            return len(parameter[0])
        if text[at] == "$" and _PLACEHOLDER.match(text, at + 1):
            return 1
        if opener := next((each for each in openers if text.startswith(each, at)), None):
            self._open.append(opener)
            return len(opener)
        return self._step_in_code() if openers is _IN_CODE and not self._is_arithmetic() else 1

    def _step_in_code(self) -> int:
        text, at = self._text, self._at
        if text.startswith("<<<", at):
            return 3
        if found := _HERE_DOCUMENT.match(text, at):
            self._delimiters.append(re.sub(r"['\"\\]", "", found[1]))
            return len(found[0])
        if text[at] == _COMMENT and (at == 0 or text[at - 1] in " \t\n;&|("):
            self._open.append(_COMMENT)
        while text[at] == "\n" and self._delimiters:
            last_line = re.compile(rf"^\t*{re.escape(self._delimiters.pop(0))}$", re.MULTILINE)
            found = last_line.search(text, max(at, self._document_end))
            self._document_end = found.end() if found else len(text)
        return 1
