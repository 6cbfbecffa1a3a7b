"""What both ways of setting a clock have in common."""

from __future__ import annotations

from typing import Protocol


class ClockError(Exception):
    """No clock has been changed. A lasting cause holds for this pilot's later tasks too."""

    def __init__(self, cause: str, *, is_lasting: bool = False) -> None:
        super().__init__(cause)
        self.is_lasting = is_lasting


class Hold(Protocol):
    clock: int  # MHz

    def release(self) -> None: ...
