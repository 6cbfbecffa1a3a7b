"""What the node's cache holds, who is using it, and what must go to keep it within its bound."""

from __future__ import annotations

import contextlib
import errno
import os
import threading
import time
from collections.abc import Callable, Hashable
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

from towline_pilot.folders import remove_tree
from towline_wire.sync import GrantId

_SMALLEST_BYTES = 4096

Seal = tuple[int, int, int]


def seal_of(status: os.stat_result) -> Seal:
    """It changes with the file, and no program can set the last of the three back."""
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Item:
    """A file or folder in the cache. A new version is a new item, so that nobody's copy changes under them."""

    def __init__(self, path: str, label: str | None, facts: Any = None) -> None:
        self.path = path
        self.label = label  # for `bulky`
        self.facts = facts  # its maker's own
        self.size = _measure(path)
        self.users = 0
        self.seconds = 0.0  # that it took to make
        self.seal: Seal | None = None
        if not os.path.isdir(path):
            os.chmod(path, 0o500)
            # File times are coarse, so a prompt change could otherwise leave them as they are.
            os.utime(path, (1e9, 1e9))
            self.seal = seal_of(os.stat(path))

    def is_intact(self) -> bool:
        try:
            status = os.stat(self.path)
        except OSError:
            return False
        return self.seal in (None, seal_of(status))


# Given a free path and the item that is there, if any, gives that item or a new one at the path.
Maker = Callable[[str, "Item | None"], Item]


class CacheIndex:
    def __init__(self, folder: str, limit: int) -> None:
        self.size = 0
        self._folder = folder
        self._limit = limit
        self._lock = threading.Lock()
        self._numbers = count()
        self._turns: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self._items: dict[Hashable, Item] = {}  # least recently used first
        self._held: dict[GrantId, list[Item]] = {}
        self._labelled: dict[Item, str] = {}

    def hold(self, grant: GrantId, key: Hashable, make: Maker, suffix: str = "") -> Item:
        """Blocks. One thread at a time makes a key's item, and the item stays until the grant's `release`."""
        with self._lock:
            turn = self._turns.setdefault(key, threading.Lock())
        with turn:
            with self._lock:
                old = self._items.get(key)
                if old:
                    self._use(grant, key, old)
            began = time.monotonic()
            item = self._make(make, old if old and old.is_intact() else None, suffix)
            if item is not old:
                item.seconds = round(time.monotonic() - began, 3)
                with self._lock:
                    if old and self._items.get(key) is old:
                        self._items[object()] = self._items.pop(key)  # nothing finds it again
                    self.size += item.size
                    self._use(grant, key, item)
        self._shrink(self._limit)
        return item

    def release(self, grant: GrantId) -> None:
        with self._lock:
            for item in self._held.pop(grant, ()):
                item.users -= 1
        self._shrink(self._limit)

    def labels(self) -> dict[str, float]:
        """The latest used first, each with the seconds that its item took to make."""
        with self._lock:
            return {label: item.seconds for item, label in reversed(self._labelled.items())}

    def _use(self, grant: GrantId, key: Hashable, item: Item) -> None:
        self._items.pop(key, None)
        self._items[key] = item
        self._held.setdefault(grant, []).append(item)
        item.users += 1
        if item.label:
            self._labelled[item] = self._labelled.pop(item, item.label)

    def _make(self, make: Maker, old: Item | None, suffix: str) -> Item:
        while True:
            path = os.path.join(self._folder, f"cached{next(self._numbers)}{suffix}")
            item = None
            try:
                return (item := make(path, old))
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not self._shrink(0):
                    raise
            finally:
                if item is None or item is old:
                    remove_tree(path)

    def _shrink(self, limit: int) -> bool:
        """Says whether anything went."""
        doomed = {}
        with self._lock:
            for key, item in self._items.items():
                if self.size <= limit:
                    break
                if not item.users:
                    doomed[key] = item
                    self.size -= item.size
            for key, item in doomed.items():
                del self._items[key]
                self._labelled.pop(item, None)
        for item in doomed.values():
            remove_tree(item.path)
        return bool(doomed)


def _measure(path: str) -> int:
    size = max(os.lstat(path).st_size, _SMALLEST_BYTES)
    for folder, folders, files in os.walk(path):
        for name in (*folders, *files):
            with contextlib.suppress(OSError):
                size += max(os.lstat(os.path.join(folder, name)).st_size, _SMALLEST_BYTES)
    return size
