"""A module for each peer, with its `Pool`. Each runs under that peer's own Python."""

import subprocess
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

LOOPBACK = "127.0.0.1"
ECHO = "/bin/echo"
FIRST_RESULT = "0.txt"


class BasePool:
    """A method returns once its client knows that every task has succeeded. A peer lacks those that it is not asked."""

    server: int  # a process id

    def start(self, slots: int) -> None:
        raise NotImplementedError

    def version(self) -> str:
        raise NotImplementedError

    def run(self, argv: list[str], count: int) -> None:
        raise NotImplementedError

    def echo(self, folder: Path, count: int) -> None:
        """Task N runs `echo N`, whose output ends up in the folder as N.txt."""
        raise NotImplementedError

    def call(self, count: int) -> None:
        raise NotImplementedError

    def queue(self, count: int) -> None:
        """Returns once the server holds the tasks."""
        raise NotImplementedError

    def first_command(self, folder: Path, has_server: bool) -> AbstractContextManager[list[str]]:
        """One that starts whatever is not there, and does as `echo` for one task."""
        raise NotImplementedError


def execute(argv: list[str], output: str | None = None) -> None:
    """For the peers whose tasks are functions. They are spared sending an output, since this disk is the client's."""
    if output is None:
        subprocess.run(argv, check=True)
        return
    with open(output, "wb") as file:
        subprocess.run(argv, check=True, stdout=file)


def echoes(folder: Path, count: int) -> list[tuple[list[str], str]]:
    return [([ECHO, str(number)], f"{folder}/{number}.txt") for number in range(count)]


def until(is_ready: Callable[[], object], pause: float) -> None:
    """`Apart.ask` bounds the wait."""
    while not is_ready():
        time.sleep(pause)


def printed_by(*argv: str) -> list[str]:
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.split()
