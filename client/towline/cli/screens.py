"""Where `logs` writes. A pipe or a file gets a task's bytes as they are, and a terminal gets them made harmless."""

import codecs
import io
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, BinaryIO, TextIO, cast

from towline_wire.text import COLOURS, visible_in_colour

_UNFINISHED_COLOUR = re.compile(r"\x1b(\[[0-9;]{0,64})?\Z")
_PLAIN = "\x1b[0m"


class _Terminal(io.RawIOBase):
    def __init__(self, ours: TextIO) -> None:
        self.is_within_line = False
        self._ours = ours
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._unfinished = ""
        self._is_coloured = False

    def write(self, block: Any) -> int:
        text = self._unfinished + self._decoder.decode(block)
        cut = found.start() if (found := _UNFINISHED_COLOUR.search(text)) else len(text)
        self._unfinished = text[cut:]
        self._show(text[:cut])
        return len(block)

    def finish(self) -> None:
        self._show(self._unfinished + self._decoder.decode(b"", final=True) + _PLAIN * self._is_coloured)

    def _show(self, text: str) -> None:
        if printed := COLOURS.sub("", text):
            self.is_within_line = not printed.endswith("\n")
        self._is_coloured = self._is_coloured or bool(COLOURS.search(text))
        self._ours.buffer.write(visible_in_colour(text).encode(self._ours.encoding, "backslashreplace"))
        self._ours.flush()


def screen_for(stream: str) -> AbstractContextManager[BinaryIO]:
    """Our own `stdout` or `stderr`."""
    return screen_on(getattr(sys, stream))


@contextmanager
def screen_on(ours: TextIO, *, ends_line: bool = False) -> Iterator[BinaryIO]:
    """With `ends_line`, a terminal is left at the start of a line, where a progress bar erases nothing."""
    if not ours.isatty():
        yield ours.buffer
        ours.flush()
        return
    terminal = _Terminal(ours)
    try:
        yield cast(BinaryIO, terminal)
    finally:
        terminal.finish()
        if ends_line and terminal.is_within_line:
            terminal.write(b"\n")
