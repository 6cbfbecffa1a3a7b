"""Keep a task's secrets out of what it prints."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable

_MASK = b"***"
_SHORTEST = 6  # anything shorter would be found in innocent output too


class Mask:
    """Passes a stream on. It holds back an end that could be the start of a secret."""

    def __init__(self, secrets: Iterable[str], write: Callable[[bytes], object]) -> None:
        lines = {line.strip() for secret in secrets for line in os.fsencode(secret).splitlines()}
        self._secrets = sorted((line for line in lines if len(line) >= _SHORTEST), key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)) or b"(?!)")
        self._write = write
        self._held = b""

    def write(self, block: bytes) -> None:
        data = self._held + block
        cut = self._start_of_doubt(data)
        cut = next((found.start() for found in self._pattern.finditer(data) if found.start() < cut < found.end()), cut)
        self._held = data[cut:]
        self._write(self._pattern.sub(_MASK, data[:cut]))

    def flush(self) -> None:
        self._write(self._pattern.sub(_MASK, self._held))
        self._held = b""

    def _start_of_doubt(self, data: bytes) -> int:
        longest = len(self._secrets[0]) if self._secrets else 0
        starts = range(max(0, len(data) - longest + 1, data.rfind(b"\n") + 1), len(data))
        return next((at for at in starts if any(each.startswith(data[at:]) for each in self._secrets)), len(data))
