"""Write outputs into the submitter's folders, by the client's rules: no task's copy replaces another's.

The nodes share no journal, so a file's time tells whose it is. One from before the submission, or dated so because
its task failed, may be replaced. The last digits of any other, below a millisecond, are its task's index.
"""

from __future__ import annotations

import contextlib
import filecmp
import os
import stat
import time

from towline_pilot.transfers.local import draft_beside
from towline_wire.command import Destination
from towline_wire.guards import Protected, around_links
from towline_wire.layout import name_beside

_MILLISECOND = 10**6
_APPENDING = os.O_WRONLY | os.O_CREAT | os.O_APPEND


class SharedDisk:
    """For one attempt."""

    def __init__(self, destination: Destination, bundle: int, index: int, attempt: int) -> None:
        self.renamed: dict[str, tuple[str, str]] = {}  # by the path that a file got: the one it was due, and why
        self._since = destination.get("since", 0)
        self._protected = Protected(destination.get("protected", []))
        self._task = f"{bundle}.{index}"
        self._mark = (index + 1) % _MILLISECOND
        self._attempt = attempt
        self._written: set[str] = set()

    def open_stream(self, path: str) -> tuple[int, str]:
        """A descriptor to append to, and its path."""
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            descriptor = os.open(path, _APPENDING | os.O_EXCL, 0o666)
        except FileExistsError:
            # An attempt that was killed left no mark, and a later one that finds no copy of its own takes that over.
            is_own = self._attempt > 1 and not os.path.exists(name_beside(path, self._task))
            if os.path.isfile(path) and not is_own and self._is_taken(os.stat(path)):
                path = self._beside(path, "collision")
            descriptor = os.open(path, _APPENDING | os.O_TRUNC, 0o666)
        return descriptor, path

    def finish_stream(self, path: str) -> None:
        if path in self.renamed and self._adds_nothing(path, self.renamed[path][0]):
            del self.renamed[path]
            os.unlink(path)
        elif os.path.isfile(path):
            with contextlib.suppress(PermissionError):  # it was somebody else's file
                self._date(path, self._now())

    def around_links(self, path: str, chosen: int, *, is_folder: bool) -> str:
        """The last `chosen` pieces of the path are the task's choice, and so lead through no link."""
        folder = path if is_folder else os.path.dirname(path)
        safe = around_links(folder, chosen - (not is_folder), self._task)
        if safe != folder:
            self.renamed[safe] = folder, "protected"
        return safe + path[len(folder) :]

    def write(self, source: str, path: str, *, is_named: bool, succeeded: bool) -> None:
        """`is_named` is for an output that the submission itself names."""
        if is_named and os.path.islink(path):
            path = os.path.realpath(path)
        with draft_beside(source, path) as draft:
            self._date(draft, self._now() if succeeded else self._since - 2000 * _MILLISECOND)
            try:
                os.link(draft, path)  # of all who try at once, one succeeds
            except OSError:
                if is_named or not self._is_back_unchanged(draft, path):
                    os.replace(draft, self._settled(draft, path, is_named))
        self._written.add(path)

    def _is_back_unchanged(self, draft: str, path: str) -> bool:
        return self._protected.covers(path) and os.path.isfile(path) and filecmp.cmp(draft, path, shallow=False)

    def _settled(self, draft: str, path: str, is_named: bool) -> str:
        try:
            status = os.lstat(path)
        except FileNotFoundError:  # this file system has no hard links
            return path
        is_special = not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode))
        if is_special or (not is_named and (stat.S_ISDIR(status.st_mode) or self._protected.covers(path))):
            return self._beside(path, "protected")
        if path in self._written or self._is_taken(status):
            if not filecmp.cmp(draft, path, shallow=False):
                return self._beside(path, "collision")
            os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))  # it stays the first task's
        return path

    def _beside(self, path: str, why: str) -> str:
        own, copy = name_beside(path, self._task), 1
        while own in self.renamed:
            copy += 1
            own = name_beside(path, f"{self._task}-{copy}")
        self.renamed[own] = path, why
        return own

    def _is_taken(self, status: os.stat_result) -> bool:
        is_own = self._attempt > 1 and status.st_mtime_ns % _MILLISECOND == self._mark
        return status.st_mtime_ns >= self._since and not is_own

    def _now(self) -> int:
        return max(time.time_ns(), self._since)

    def _date(self, path: str, at: int) -> None:
        marked = (at // _MILLISECOND + 1) * _MILLISECOND + self._mark
        os.utime(path, ns=(marked, marked))

    @staticmethod
    def _adds_nothing(path: str, due: str) -> bool:
        return not os.path.getsize(path) or filecmp.cmp(path, due, shallow=False)
