"""Keep the costly kinds of measuring to a small share of a task's time."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

# So that a short task is measured closely too.
_FREE_SECONDS = 0.03


class Budget:
    def __init__(self, share: float) -> None:
        """`share` is of one core."""
        self._share = share
        self._paid_off_at = 0.0

    @property
    def has_room(self) -> bool:
        return self._paid_off_at - time.monotonic() < _FREE_SECONDS / self._share

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        began = time.process_time()
        yield
        self._paid_off_at = max(self._paid_off_at, time.monotonic()) + (time.process_time() - began) / self._share
