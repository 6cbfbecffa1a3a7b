"""When a user last wanted something, which keeps a personal broker alive."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class IdleClock:
    def __init__(self) -> None:
        self.in_flight = 0
        self.last = time.monotonic()

    @contextmanager
    def serving(self) -> Iterator[None]:
        self.in_flight += 1
        try:
            yield
        finally:
            self.in_flight -= 1
            self.last = time.monotonic()

    def idle_seconds(self) -> float:
        return 0.0 if self.in_flight else time.monotonic() - self.last
