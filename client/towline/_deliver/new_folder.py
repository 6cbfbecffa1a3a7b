"""A folder of outputs that is not here yet. Nothing in it can collide, so it is written aside and renamed whole."""

import os
import shutil

from towline._deliver.drafts import write_draft
from towline._deliver.flushing import flush_ahead
from towline_wire.archive import FOLDER, Entry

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
        mode = 0o777 if entry.executable else 0o666
        self.contents[self.path + below] = write_draft(self._draft + below, entry.content, mode)
        if len(self.contents) % _FILES_PER_FLUSH == 0:
            flush_ahead(self._draft)

    def publish(self) -> None:
        os.rename(self._draft, self.path)

    def discard(self) -> None:
        shutil.rmtree(self._draft, ignore_errors=True)
