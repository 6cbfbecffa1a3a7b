"""The logs that allocations write, and how their ends are read."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from towline_sites.adapter import SiteError
from towline_sites.shell import Shell

_TAIL_BYTES = 4096
_SECONDS = 60.0


class Logs:
    """In a folder of this machine, if the nodes can see it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()

    def prepare(self, tag: str) -> Path:
        """Where this allocation should write."""
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise SiteError(f"cannot create {self._folder}: {error.strerror}", fix="Check that disk.") from None
        return self._folder / _file_name(tag)

    def tail(self, tag: str) -> str:
        try:
            with (self._folder / _file_name(tag)).open("rb") as log:
                start = log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
                text = log.read(_TAIL_BYTES).decode(errors="replace").strip()
        except OSError:
            return ""
        return f"[...]{text}" if start else text

    def delete(self, tag: str) -> None:
        with suppress(OSError):
            (self._folder / _file_name(tag)).unlink()


class HomeLogs:
    """In the home folder of the account that a shell logs in to."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    def prepare(self, tag: str) -> Path:
        return home_log(self._shell.account().home, tag)

    def tail(self, tag: str) -> str:
        with suppress(SiteError):
            command = ["tail", "-c", str(_TAIL_BYTES), str(self.prepare(tag))]
            return self._shell.run(command, timeout=_SECONDS).stdout.strip()
        return ""

    def delete(self, tag: str) -> None:
        with suppress(SiteError):
            self._shell.run(["rm", "-f", str(self.prepare(tag))], timeout=_SECONDS)


def home_log(home: str, name: str) -> Path:
    return Path(home, ".towline", "logs", _file_name(name))


def _file_name(tag: str) -> str:
    return f"{quote(tag, safe='')}.log"
