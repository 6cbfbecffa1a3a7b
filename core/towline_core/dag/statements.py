"""Split a DAG file into statements, and a statement into words."""

import re
from collections.abc import Iterator

from towline_core.errors import InputError, Position
from towline_core.submit.lines import excerpt
from towline_core.submit.state import Inline

_WORD = re.compile(r"""\s*(?:"((?:[^"\\]|\\.)*)"(?=\s|$)|'([^']*)'(?=\s|$)|(\S+))""")
_OPENING = re.compile(r"(?:JOB|NODE|FINAL|SERVICE|PROVISIONER|SUBMIT[-_]DESCRIPTION)\s+\S+\s+(\{|@=\S+)", re.IGNORECASE)
_COMMENTS = ("#", "//")


class Statement:
    """Its words are taken one by one. An inline description is not among them."""

    def __init__(self, text: str, place: Position, inline: Inline | None = None) -> None:
        self.place = place
        self.inline = inline
        self.form = ""  # how it should be written
        self._text = text
        self._offset = 0
        self.keyword = self.word("command").upper()

    def word(self, what: str) -> str:
        found = _WORD.match(self._text, self._offset)
        if not found or not found[found.lastindex or 0]:
            raise self.error(f"the {what} is missing")
        self._offset = found.end()
        return found[found.lastindex or 0]

    def takes(self, keyword: str) -> bool:
        """Whether the next word is this one, which is then passed."""
        found = _WORD.match(self._text, self._offset)
        if not found or (found[3] or "").upper() != keyword:
            return False
        self._offset = found.end()
        return True

    def number(self, what: str, least: int = -(2**31), most: int = 2**31 - 1) -> int:
        word = self.word(what)
        if not re.fullmatch(r"[-+]?[0-9]{1,12}", word):
            raise self.error(f"the {what} must be a whole number, not {excerpt(word)}")
        if not least <= int(word) <= most:
            raise self.error(f"the {what} must be from {least} to {most:,}, not {word}")
        return int(word)

    def rest(self) -> str:
        rest, self._offset = self._text[self._offset :].strip(), len(self._text)
        return rest

    def end(self) -> None:
        if rest := self.rest():
            raise self.error(f"did not expect {excerpt(rest)}", comment_fix(rest))

    def error(self, cause: str, fix: str | None = None) -> InputError:
        return InputError(cause, fix=fix or (f"Write it like: {self.form}" if self.form else None), place=self.place)


def comment_fix(text: str) -> str | None:
    return "Put a comment on a line of its own." if text.startswith(_COMMENTS) else None


def statements(text: str, file: str) -> Iterator[Statement]:
    lines = enumerate((line.lstrip("\ufeff").strip() for line in text.split("\n")), 1)
    for number, line in lines:
        if not line or line.startswith(_COMMENTS):
            continue
        place, whole = Position(file, number), _continued(line, lines)
        if opening := _OPENING.match(whole):
            if whole[opening.end() :]:
                raise InputError(f"text follows {opening[1]}", fix="Give each key a line of its own.", place=place)
            inline, after = _inline("}" if opening[1] == "{" else "@" + opening[1][2:], place, lines)
            yield Statement(whole[: opening.start(1)] + after, place, inline)
        elif whole:
            yield Statement(whole, place)


def _continued(line: str, following: Iterator[tuple[int, str]]) -> str:
    pieces = [line]
    while pieces[-1].endswith("\\"):
        pieces[-1] = pieces[-1][:-1].rstrip()
        pieces.append(next((text for _, text in following if not text.startswith(_COMMENTS)), ""))
    return " ".join(pieces).strip()


def _inline(end: str, place: Position, following: Iterator[tuple[int, str]]) -> tuple[Inline, str]:
    """Also gives what follows the end on its line."""
    texts: list[str] = []
    for number, text in following:
        if text.split(maxsplit=1)[:1] == [end]:
            return Inline("\n".join(texts), Position(place.file, number - len(texts))), text[len(end) :]
        texts.append("" if text.startswith("//") else text)
    raise InputError("this description is never closed", fix=f"End it with {end} on a line of its own.", place=place)
