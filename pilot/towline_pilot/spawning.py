"""Start a task's first process, or say why it cannot be."""

from __future__ import annotations

import errno
import os
import shutil
import signal

_RESET_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGQUIT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def spawn(argv: list[str], environment: dict[str, str], stdin: str | None, stdout: int, stderr: int) -> int:
    actions: list[tuple[object, ...]] = [(os.POSIX_SPAWN_DUP2, stdout, 1), (os.POSIX_SPAWN_DUP2, stderr, 2)]
    if stdin:
        os.stat(stdin)  # so that its absence is not blamed on the program
        actions.append((os.POSIX_SPAWN_OPEN, 0, stdin, os.O_RDONLY, 0))

    def start(path: str, words: list[str]) -> int:
        # A group rather than a session: Pythons built for older systems, as conda's are, lack `setsid` here.
        return os.posix_spawn(path, words, environment, file_actions=actions, setpgroup=0, setsigdef=_RESET_SIGNALS)

    program = _locate(argv[0], environment)
    try:
        return start(program, argv)
    except OSError as error:
        if error.errno == errno.ENOEXEC and b"\0" not in _head(program):
            return start("/bin/sh", ["/bin/sh", program, *argv[1:]])
        if error.errno == errno.ENOENT and os.path.exists(program):
            raise ValueError(f"this node lacks {_interpreter(program)}, which {program} needs") from None
        raise


def _locate(program: str, environment: dict[str, str]) -> str:
    if "/" in program:
        return program
    found = shutil.which(program, path=environment.get("PATH") or os.defpath)
    if found is None:
        raise ValueError(f"{program} is not on this node's PATH")
    return found


def _head(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(256)


def _interpreter(program: str) -> str:
    head = _head(program)
    if not head.startswith(b"#!"):
        return "the dynamic loader"
    line = os.fsdecode(head[2:].partition(b"\n")[0])
    return f"the interpreter {line.strip(' ')!r}"
