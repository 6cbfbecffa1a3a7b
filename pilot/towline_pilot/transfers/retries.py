"""How a transfer fails, and how long it is tried."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

IsWanted = Callable[[], bool]

PAUSES = (0.2, 1.0, 2.0, 4.0, 8.0, 15.0)
_LONGEST_ASKED_PAUSE = 60.0


class TransferError(Exception):
    """The message holds no secret."""

    def __init__(self, cause: str, *, passing: bool = False, blames_node: bool = False, pause: float = 0.0) -> None:
        super().__init__(cause)
        self.passing = passing
        self.blames_node = blames_node
        self.pause = pause  # what the server asked for


class UnwantedError(Exception):
    """The task was stopped meanwhile."""


def check(is_wanted: IsWanted) -> None:
    if not is_wanted():
        raise UnwantedError


def persist(attempt: Callable[[], T], is_wanted: IsWanted, progress: Callable[[], int] = lambda: 0) -> T:
    """Repeat through passing errors. The count of tries starts again whenever one gets further than all before it."""
    failures = furthest = 0
    while True:
        check(is_wanted)
        try:
            return attempt()
        except TransferError as error:
            if progress() > furthest:
                failures, furthest = 0, progress()
            if not error.passing or failures == len(PAUSES):
                raise
            pause = max(PAUSES[failures] * random.uniform(0.7, 1.0), min(error.pause, _LONGEST_ASKED_PAUSE))
        failures += 1
        resume_at = time.monotonic() + pause
        while time.monotonic() < resume_at and is_wanted():
            time.sleep(min(pause, 0.1))
