"""What this machine has written for one bundle, shared by every process that delivers it, under one lock."""

import hashlib
import json
import os
from pathlib import Path
from typing import IO

SEVERAL = -1  # in place of a task's index: several tasks returned the same content


class Journal:
    """Which task's content each path holds. Without a file it only remembers."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._file: IO[bytes] | None = None
        self._read_up_to = 0
        self._entries: dict[bytes, tuple[int, str]] = {}

    def open(self) -> None:
        """Catch up with what other processes have written."""
        if self._path is None:
            return
        self._file = self._path.open("a+b", buffering=0)
        if os.fstat(self._file.fileno()).st_size < self._read_up_to:
            self._read_up_to = 0
        self._file.seek(self._read_up_to)
        lines = self._file.read()
        for line in lines.split(b"\n")[:-1]:
            try:
                path, index, content = json.loads(line)
            except ValueError:
                continue  # cut short by a crash
            self._entries[_key(path)] = (index, content)
        if lines and not lines.endswith(b"\n"):
            self._file.write(b"\n")

    def close(self) -> None:
        if self._file:
            self._read_up_to = self._file.tell()
            self._file.close()
            self._file = None

    def holder(self, path: str) -> tuple[int, str] | None:
        """The index of the task whose content is there, and that content's hash."""
        return self._entries.get(_key(path))

    def record(self, path: str, index: int, content: str) -> None:
        self._entries[_key(path)] = (index, content)
        if self._file:
            self._file.write(json.dumps([path, index, content]).encode() + b"\n")


def _key(path: str) -> bytes:
    # A million whole paths would take too much memory.
    return hashlib.blake2b(os.fsencode(path), digest_size=12).digest()
