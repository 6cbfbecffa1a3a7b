"""What this machine has written for one bundle, shared by every process that delivers it, under one lock."""

import hashlib
import json
import os
from pathlib import Path
from typing import IO, NamedTuple

from towline_wire.guards import same_file_key


class Held(NamedTuple):
    """The content at a path, and who returned it."""

    content: str  # its hash
    done: int | None  # a task that succeeded, if any did
    failed: dict[int, int] | None  # the tasks that failed, each with that attempt's number


class Journal:
    """Which task's content each path holds."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: IO[bytes] | None = None
        self._read_up_to = 0
        self._entries: dict[bytes, Held] = {}

    def open(self) -> None:
        """Catch up with what other processes have written."""
        self._file = self._path.open("a+b", buffering=0)
        self._file.seek(self._read_up_to)
        lines = self._file.read()
        for line in lines.split(b"\n")[:-1]:
            try:
                self._apply(*json.loads(line))
            except ValueError:
                continue  # cut short by a crash
        if lines and not lines.endswith(b"\n"):
            self._file.write(b"\n")

    def close(self) -> None:
        if self._file:
            self._read_up_to = self._file.tell()
            self._file.close()
            self._file = None

    def holders(self, path: str) -> Held | None:
        return self._entries.get(_key(path))

    def record(self, contents: dict[str, str], index: int, failed_attempt: int | None) -> None:
        for path, content in contents.items():
            self._apply(path, content, index, failed_attempt)
        if self._file:
            # As `json.dumps` would write each list, in a third of the time.
            end = json.dumps([index, failed_attempt])[1:]
            lines = (f'[{json.dumps(path)}, "{content}", {end}\n' for path, content in contents.items())
            self._file.write("".join(lines).encode())

    def _apply(self, path: str, content: str, index: int, failed_attempt: int | None) -> None:
        key = _key(path)
        held = self._entries.get(key)
        _, done, failed = held if held and held.content == content else Held(content, None, None)
        if failed_attempt is None:
            done = index
        else:
            failed = failed or {}
            failed[index] = failed_attempt
        self._entries[key] = Held(content, done, failed)


def _key(path: str) -> bytes:
    # A million whole paths would take too much memory.
    return hashlib.blake2b(os.fsencode(same_file_key(path)), digest_size=12).digest()
