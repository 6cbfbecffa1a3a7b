"""A folder of outputs that is not here yet. Nothing in it can collide, so it is written aside and renamed whole."""

import os
import shutil

from towline._deliver.flushing import flush_ahead
from towline._deliver.names import content_hasher
from towline_wire.archive import FOLDER, Entry, write_all

_CREATING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_FILES_PER_FLUSH = 2000


class NewFolder:
    def __init__(self, name: str, path: str, partial_name: str) -> None:
        """`name` is the folder's in the archive."""
        self.path = path
        self.contents: dict[str, str] = {}  # each file's hash, by its final path
        self._name = name
        self._start = name + "/"
        self._draft = os.path.join(os.path.dirname(path), f"{partial_name}.folder")
        self.discard()
        os.makedirs(self._draft)

    def holds(self, entry: Entry) -> bool:
        return entry.name.startswith(self._start)

    def add(self, entry: Entry) -> None:
        below = entry.name[len(self._name) :]
        if entry.kind == FOLDER:
            os.makedirs(self._draft + below, exist_ok=True)
            return
        hasher = content_hasher()
        descriptor = os.open(self._draft + below, _CREATING, 0o777 if entry.executable else 0o666)
        try:
            for block in entry.content:
                hasher.update(block)
                write_all(descriptor, block)
        finally:
            os.close(descriptor)
        self.contents[self.path + below] = hasher.hexdigest()
        if len(self.contents) % _FILES_PER_FLUSH == 0:
            flush_ahead(self._draft)

    def publish(self) -> None:
        os.rename(self._draft, self.path)

    def discard(self) -> None:
        shutil.rmtree(self._draft, ignore_errors=True)
