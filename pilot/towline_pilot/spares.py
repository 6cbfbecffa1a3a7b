"""A slot hands one task's copy of a large input on to its next task, if the first left it untouched."""

from __future__ import annotations

import contextlib
import os

from towline_pilot.folders import remove_tree
from towline_pilot.sandbox import CachedInput, Snapshot, put_in, seals, snapshot

_LARGE_BYTES = 1 << 20


class Spares:
    """No two running tasks ever share a copy, and none is handed the cache's own."""

    def __init__(self, work: str) -> None:
        self._work = work
        self._spares: dict[CachedInput, str] = {}
        self._modes: dict[CachedInput, int] = {}  # of the running task's inputs that are worth handing on

    def __bool__(self) -> bool:
        return bool(self._spares)

    def stage_in(self, inputs: list[CachedInput]) -> Snapshot:
        """Put each input in the task's folder, and note what is there."""
        worthy = [each for each in inputs if each[3] and each[3][0] >= _LARGE_BYTES and _stands_alone(each, inputs)]
        self.drop(but=worthy)
        for each in inputs:
            if each in self._spares:
                os.rename(self._spares.pop(each), self._path(each))
            else:
                put_in(self._work, each)
        self._modes = {each: os.lstat(self._path(each)).st_mode for each in worthy}
        return snapshot(self._work)

    def take_back(self, before: Snapshot) -> None:
        """Once the task's processes have ended."""
        for number, (each, mode) in enumerate(self._modes.items()):
            path, spare = self._path(each), f"{self._work}-spare{number}"
            with contextlib.suppress(OSError):
                if os.lstat(path).st_mode == mode and seals(path) == before.get(each[0]):
                    os.rename(path, spare)
                    self._spares[each] = spare
        self._modes = {}

    def drop(self, but: list[CachedInput] | None = None) -> None:
        for each in self._spares.keys() - set(but or ()):
            remove_tree(self._spares.pop(each))

    def _path(self, cached_input: CachedInput) -> str:
        return os.path.join(self._work, cached_input[0])


def _stands_alone(one: CachedInput, inputs: list[CachedInput]) -> bool:
    """Whether it lies at the top of the task's folder, and no other input could be mixed into it."""
    return bool(one[0]) and "/" not in one[0] and sum(each[0].partition("/")[0] in ("", one[0]) for each in inputs) == 1
