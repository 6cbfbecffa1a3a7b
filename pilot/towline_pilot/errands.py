"""Blocking work on threads, whose outcomes the pilot's loop takes up one at a time."""

from __future__ import annotations

import os
import queue
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from towline_pilot.connection import Connection

T = TypeVar("T")


class Inbox:
    """Calls that other threads want the loop to make. Its descriptor is readable while there are any."""

    def __init__(self) -> None:
        self._calls: deque[tuple[Callable[[Any], None], Any]] = deque()
        self._reader, self._writer = os.pipe()

    def fileno(self) -> int:
        return self._reader

    def post(self, call: Callable[[T], None], value: T) -> None:
        self._calls.append((call, value))
        os.write(self._writer, b".")

    def deliver(self) -> None:
        for _ in os.read(self._reader, 4096):
            call, value = self._calls.popleft()
            call(value)


class Errands:
    """Threads that each have a connection to the broker. They never keep the pilot from exiting."""

    def __init__(self, inbox: Inbox, connect: Callable[[], Connection], threads: int) -> None:
        self._inbox = inbox
        self._connect = connect
        self._unstarted = threads
        self._queue: queue.SimpleQueue[tuple[Callable[[Connection], Any], Callable[[Any], None]]] = queue.SimpleQueue()

    def run(self, errand: Callable[[Connection], T], then: Callable[[T | Exception], None]) -> None:
        self._queue.put((errand, then))
        if self._unstarted:
            self._unstarted -= 1
            threading.Thread(target=self._serve, args=(self._connect(),), daemon=True).start()

    def _serve(self, connection: Connection) -> None:
        while True:
            errand, then = self._queue.get()
            try:
                outcome = errand(connection)
            except Exception as error:
                outcome = error
            self._inbox.post(then, outcome)


def within(seconds: float, call: Callable[[], T]) -> T:
    """For what has no time-out of its own, such as a name look-up or a shared disk. A late call carries on unheeded."""
    outcomes: queue.SimpleQueue[T | Exception] = queue.SimpleQueue()

    def attempt() -> None:
        try:
            outcomes.put(call())
        except Exception as error:
            outcomes.put(error)

    threading.Thread(target=attempt, daemon=True).start()
    try:
        outcome = outcomes.get(timeout=seconds)
    except queue.Empty:
        raise TimeoutError(f"no answer within {seconds:g} seconds") from None
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
