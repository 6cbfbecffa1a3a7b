"""Text to tokens."""

import re
from typing import NamedTuple

from towline_core.classad.values import ERROR, UNDEFINED, Special, from_bytes, to_bytes
from towline_core.errors import InputError

CONSTANTS: dict[str, bool | Special] = {"true": True, "false": False, "undefined": UNDEFINED, "error": ERROR}
WORD_OPERATORS = {"is": "=?=", "isnt": "=!="}
ESCAPES = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}

_TOKEN = re.compile(
    r"""(?P<space>\s+|//[^\n]*\n|/\*.*?\*/)
      | (?P<word>[A-Za-z_]\w*)
      | (?P<number>(?:\d*\.\d+|\d+)(?:[eE][-+]?\d+)?)
      | (?P<quote>["'])
      | (?P<symbol>=\?=|=!=|>>>|\?\s*:|[<>=!]=|&&|\|\||<<|>>|/(?![*/])|[-+*%<>=!~&|^?:;,.(){}\[\]])""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_QUOTED = {quote: re.compile(rf"{quote}((?:[^{quote}\\]|\\.)*+){quote}", re.DOTALL) for quote in "\"'"}
# In the old syntax a backslash escapes only a quote, and not the quote that ends the line: "C:\dir\" is whole.
_OLD_QUOTED = {quote: re.compile(rf"{quote}((?:\\{quote}(?!\s*\Z)|[^{quote}])*+){quote}") for quote in "\"'"}
_ESCAPE = re.compile(rb"\\(?:([0-3][0-7]{0,2}|[4-7][0-7]?)|(.))", re.DOTALL)

_FIXES = {
    "\u201c\u201d\u201e\u2018\u2019\u00ab\u00bb": 'Use straight quotes: "text". A word processor may have curled them.',
    "\u2010\u2011\u2012\u2013\u2014\u2212": "Use a plain minus sign: -",
    "\u00a0\u2009\u200b\u202f\u3000\ufeff": "It is invisible or looks like a space. Delete it, or type a plain space.",
    "\u2264\u2265\u2260": "Write <=, >= or !=",
    "#": "A comment needs a line of its own.",
    "$": "Macros such as $(name) are expanded only in submit files. If this is text, put it in double quotes.",
    "@\\`": "If this is text, put it in double quotes.",
}


class ClassAdSyntaxError(InputError):
    """The text is not an expression. `offset` counts characters from 0 to the fault."""

    def __init__(self, cause: str, offset: int = 0, *, fix: str | None = None) -> None:
        super().__init__(cause, fix=fix)
        self.offset = offset


class Token(NamedTuple):
    """`kind` is `name`, `constant`, `number`, `string`, `end`, or an operator or bracket itself."""

    kind: str
    text: str
    offset: int


def tokenize(text: str, old_syntax: bool) -> list[Token]:
    tokens = []
    offset = 0
    while offset < len(text):
        found = _TOKEN.match(text, offset)
        if found is None:
            raise _stray_character(text, offset)
        if found.lastgroup == "quote":
            token, offset = _quoted(text, offset, old_syntax)
            tokens.append(token)
            continue
        if found.lastgroup != "space":
            tokens.append(Token(_kind(found), found[0], offset))
        offset = found.end()
    return [*tokens, Token("end", "", len(text))]


def _kind(found: re.Match[str]) -> str:
    if found.lastgroup == "word":
        word = found[0].lower()
        return "constant" if word in CONSTANTS else WORD_OPERATORS.get(word, "name")
    return "number" if found.lastgroup == "number" else "".join(found[0].split())


def _quoted(text: str, offset: int, old_syntax: bool) -> tuple[Token, int]:
    """A string in double quotes or a name in single quotes, and the offset past it."""
    quote = text[offset]
    found = (_OLD_QUOTED if old_syntax else _QUOTED)[quote].match(text, offset)
    if found is None:
        raise ClassAdSyntaxError(f"the quote {quote} is never closed", offset, fix=f"Add the closing {quote}")
    # Going through bytes also replaces lone surrogates, which no store or message could carry.
    raw = to_bytes(found[1])
    content = from_bytes(raw).replace(f"\\{quote}", quote) if old_syntax else from_bytes(_ESCAPE.sub(_unescape, raw))
    if "\0" in content:
        raise ClassAdSyntaxError("a string cannot hold a NUL character", offset)
    return Token("string" if quote == '"' else "name", content, offset), found.end()


def _unescape(found: re.Match[bytes]) -> bytes:
    if found[1]:
        return bytes([int(found[1], 8)])
    letter = found[2].decode("latin-1")
    return ESCAPES.get(letter, letter).encode("latin-1")


def _stray_character(text: str, offset: int) -> ClassAdSyntaxError:
    if text.startswith("/*", offset):
        return ClassAdSyntaxError("the comment is never closed", offset, fix="Add the closing */")
    if text.startswith("//", offset):
        advice = "A comment needs a line of its own. If this is text, put it in double quotes."
        return ClassAdSyntaxError("unexpected //", offset, fix=advice)
    character = text[offset]
    fix = next((fix for characters, fix in _FIXES.items() if character in characters), None)
    return ClassAdSyntaxError(f"unexpected character {character!r}", offset, fix=fix)
