"""The folder on a shared disk where cut-off pilots leave their results.

DIR/<broker id>-<uid>/     one for each broker and Unix user, mode 0700, so that several users can share DIR
    <pilot id>/            an entry; it appears whole, by renaming
        entry.json         a `Record`
        <digest>           each large output that had not been uploaded
        claim              while somebody is bringing the entry home
    <pilot id>-large/      a second entry, for outputs whose copying must not hold up the other results
    .*                     being written or removed
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Mapping
from typing import BinaryIO, TypedDict

from towline_pilot.folders import remove_tree
from towline_wire.sync import PilotDescription, Result, payloads

FORMAT = 1
RECORD = "entry.json"
_LARGE = "-large"
_QUICKLY_COPIED_BYTES = 16 << 20
_ABANDONED_SECONDS = 86400


class Record(TypedDict):
    """All that it takes to speak for a pilot that is gone."""

    format: int
    pilot: str
    token: str
    description: PilotDescription
    number: int  # of its last sync
    results: list[Result]  # with their ages when the entry was written


class Spool:
    def __init__(self, root: str, broker_id: str) -> None:
        self.folder = os.path.join(root, f"{broker_id}-{os.geteuid()}")

    def deposit(self, record: Record, blobs: Mapping[str, str]) -> None:
        """`blobs` has the path of each digest that the broker lacks. Raises OSError."""
        os.makedirs(self.folder, 0o700, exist_ok=True)
        if not _is_our_folder(self.folder):
            raise PermissionError(f"{self.folder} is a link, or belongs to another user")
        large = [result for result in record["results"] if _cited(result, blobs)]
        small = [result for result in record["results"] if not _cited(result, blobs)]
        if small and sum(map(os.path.getsize, blobs.values())) > _QUICKLY_COPIED_BYTES:
            # A KILL may come at any moment.
            self._write(record["pilot"], {**record, "results": small}, {})
            self._write(record["pilot"] + _LARGE, {**record, "results": large}, blobs)
        else:
            self._write(record["pilot"], record, blobs)

    def holds(self, pilot_id: str) -> bool:
        return any(os.path.isdir(os.path.join(self.folder, pilot_id + suffix)) for suffix in ("", _LARGE))

    def entries(self) -> list[str]:
        """The paths of those that wait."""
        return [path for name, path in self._contents() if not name.startswith(".")]

    def remove(self, entry: str) -> None:
        doomed = os.path.join(self.folder, f".{os.urandom(8).hex()}")
        with contextlib.suppress(FileNotFoundError):  # another process was quicker
            os.rename(entry, doomed)
        remove_tree(doomed)

    def sweep(self) -> None:
        """Remove what pilots that were killed left half written."""
        for name, path in self._contents():
            with contextlib.suppress(OSError):
                if name.startswith(".") and time.time() - os.path.getmtime(path) > _ABANDONED_SECONDS:
                    remove_tree(path)

    def _contents(self) -> list[tuple[str, str]]:
        names = sorted(os.listdir(self.folder)) if _is_our_folder(self.folder) else []
        paths = ((name, os.path.join(self.folder, name)) for name in names)
        return [(name, path) for name, path in paths if _is_our_folder(path)]

    def _write(self, name: str, record: Record, blobs: Mapping[str, str]) -> None:
        draft = tempfile.mkdtemp(prefix=".", dir=self.folder)
        try:
            _write_file(os.path.join(draft, RECORD), io.BytesIO(json.dumps(record).encode()))
            for digest, path in blobs.items():
                with open(path, "rb") as blob:
                    _write_file(os.path.join(draft, digest), blob)
            _flush_folder(draft)
            os.rename(draft, os.path.join(self.folder, name))
            _flush_folder(self.folder)
        finally:
            remove_tree(draft)


def _cited(result: Result, blobs: Mapping[str, str]) -> bool:
    return any(payload.get("digest") in blobs for payload in payloads(result))


def _is_our_folder(path: str) -> bool:
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()


def _write_file(path: str, content: BinaryIO) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        shutil.copyfileobj(content, file, 1 << 20)
        file.flush()
        os.fsync(file.fileno())


def _flush_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    with contextlib.suppress(OSError):  # some network file systems cannot
        os.fsync(descriptor)
    os.close(descriptor)
