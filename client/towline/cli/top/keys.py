"""Single keys from a terminal, without Enter and without an echo."""

import os
import select
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

SUSPEND = "\x1a"  # Ctrl-Z comes as a key, so that the screen can be put back first

NextKey = Callable[[float], str]  # waits at most so long, and then gives ""

if sys.platform == "win32":
    import msvcrt

    @contextmanager
    def keyboard() -> Iterator[NextKey]:
        yield lambda seconds: msvcrt.getwch() if msvcrt.kbhit() else _none(seconds)

else:
    import termios
    import tty

    @contextmanager
    def keyboard() -> Iterator[NextKey]:
        if not os.isatty(0):
            yield _none
            return
        before = termios.tcgetattr(0)
        try:
            tty.setcbreak(0)
            modes = termios.tcgetattr(0)
            modes[-1][termios.VSUSP] = os.fpathconf(0, "PC_VDISABLE")
            termios.tcsetattr(0, termios.TCSANOW, modes)
            yield _read
        finally:
            with suppress(termios.error):  # the terminal has gone
                termios.tcsetattr(0, termios.TCSAFLUSH, before)

    def _read(seconds: float) -> str:
        if not select.select([0], [], [], seconds)[0]:
            return ""
        return os.read(0, 1).decode("latin-1") or "q"  # the end of input


def _none(seconds: float) -> str:
    time.sleep(seconds)
    return ""
