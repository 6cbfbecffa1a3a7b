"""The logs that allocations write in a folder of the broker's, when their nodes can see it."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from towline_sites.adapter import SiteError

_TAIL_BYTES = 4096


class Logs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()

    def prepare(self, tag: str) -> Path:
        """Where this allocation should write."""
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise SiteError(f"cannot create {self._folder}: {error.strerror}", fix="Check that disk.") from None
        return self._path(tag)

    def tail(self, tag: str) -> str:
        try:
            with self._path(tag).open("rb") as log:
                start = log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
                text = log.read(_TAIL_BYTES).decode(errors="replace").strip()
        except OSError:
            return ""
        return f"[...]{text}" if start else text

    def delete(self, tag: str) -> None:
        with suppress(OSError):
            self._path(tag).unlink()

    def _path(self, tag: str) -> Path:
        return self._folder / f"{quote(tag, safe='')}.log"
