"""Run a command that may ask the person at the terminal, and that leaves processes behind."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def run_in_foreground(argv: list[str]) -> int:
    """As a shell does, in a process group of its own. So a later Ctrl-C or hang-up misses what it has left running."""
    if sys.platform == "win32":
        return subprocess.run(argv, stdout=subprocess.DEVNULL).returncode
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL, process_group=0)
    try:
        with _terminal_taken_back_from(process.pid) as terminal:
            if terminal is not None and os.tcgetpgrp(terminal) == os.getpgrp():
                _give(terminal, process.pid)
            # It stops if it asks before it has the terminal, or on Ctrl-Z, and no shell knows of it.
            while os.WIFSTOPPED(status := os.waitpid(process.pid, os.WUNTRACED)[1]):
                if terminal is not None and os.tcgetpgrp(terminal) != process.pid:
                    _give(terminal, process.pid)  # in the background, this stops us until we are brought forward
                os.killpg(process.pid, signal.SIGCONT)
    except BaseException:
        os.killpg(process.pid, signal.SIGTERM)
        process.wait()
        raise
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode == -signal.SIGINT:
        raise KeyboardInterrupt
    return process.returncode


@contextmanager
def _terminal_taken_back_from(group: int) -> Iterator[int | None]:
    try:
        terminal = os.open("/dev/tty", os.O_RDWR)
    except OSError:
        yield None
        return
    try:
        yield terminal
    finally:
        if os.tcgetpgrp(terminal) == group:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
            _give(terminal, os.getpgrp())
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.close(terminal)


def _give(terminal: int, group: int) -> None:
    with suppress(OSError):  # it has ended already
        os.tcsetpgrp(terminal, group)
