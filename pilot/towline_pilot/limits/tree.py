"""The descendants of a slot, which are its task's processes."""

from __future__ import annotations

import os
import time

from towline_pilot.limits import procfs
from towline_pilot.limits.budget import Budget
from towline_pilot.limits.procfs import Process

_SEARCH_SHARE = 0.003
_LONGEST_GAP_SECONDS = 1.0  # a process that has not been found yet may be leaking


class Tree:
    """A slot adopts orphans, so no process ever joins or leaves its tree, and each needs to be placed only once."""

    def __init__(self) -> None:
        self._root = os.getpid()
        self._members: dict[int, int] = {}  # when each was born; parents come before their children
        self._placed: set[tuple[str, int]] = set()  # entries of /proc, whose inodes differ when a number is reused
        self._searched_at = 0.0
        self._budget = Budget(_SEARCH_SHARE)

    def add(self, pid: int) -> None:
        """A child that the slot has started needs no search."""
        if child := procfs.process(pid):
            self._members[pid] = child.born

    def processes(self) -> list[Process]:
        """Parents come before their children."""
        if self._budget.has_room or time.monotonic() > self._searched_at + _LONGEST_GAP_SECONDS:
            self._searched_at = time.monotonic()
            with self._budget.spending():
                self._search()
        found = (procfs.process(pid) for pid in self._members)
        living = [each for each in found if each and each.born == self._members[each.pid]]
        self._members = {each.pid: each.born for each in living}
        return living

    def _search(self) -> None:
        with os.scandir("/proc") as entries:
            listed = {(entry.name, entry.inode()) for entry in entries if entry.name.isdigit()}
        new = {entry: procfs.process(int(entry[0])) for entry in listed - self._placed}
        children: dict[int, list[Process]] = {}
        for each in filter(None, new.values()):
            children.setdefault(each.parent, []).append(each)
        self._members.update((each.pid, each.born) for each in _descendants([self._root, *self._members], children))
        # Those whose parent ended during the search are placed next time, when they have been adopted.
        ended = [int(name) for (name, _), each in new.items() if not each]
        unplaced = {each.pid for each in _descendants(ended, children)}
        self._placed = listed - {entry for entry, each in new.items() if not each or each.pid in unplaced}


def _descendants(parents: list[int], children: dict[int, list[Process]]) -> list[Process]:
    found = [child for parent in parents for child in children.pop(parent, ())]
    for each in found:
        found += children.pop(each.pid, ())
    return found
