"""The node's cache of inputs and images, filled on threads while other tasks run."""

from __future__ import annotations

import os
import threading
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from towline_containers import ContainerError, Image, Runtime
from towline_pilot.connection import Connection
from towline_pilot.folders import remove_tree
from towline_pilot.holdings import Task
from towline_wire.archive import is_safe_name, unpack
from towline_wire.command import Input
from towline_wire.sync import GrantId


class Staged(NamedTuple):
    inputs: list[tuple[str, str, str]]  # name, kind, and path in the cache
    image: Image | None


NOTHING_STAGED = Staged([], None)


class Cache:
    """Each blob is fetched once however many tasks want it, and never shared between users."""

    def __init__(self, folder: str, runtime: Runtime | None, limit: int) -> None:
        self._folder = folder
        self._runtime = runtime
        self._limit = limit
        self._lock = threading.Lock()
        self._fetching: dict[str, threading.Lock] = {}
        self._sizes: dict[str, int] = {}  # of inputs, least recently used first
        self._total = 0
        self._users: Counter[str] = Counter()
        self._used_by: dict[GrantId, list[str]] = {}

    def stage(self, task: Task, connection: Connection) -> Staged:
        """Blocks until the task's inputs and image are on this node. The inputs stay until `release`."""
        inputs = [(each["name"], str(each["kind"]), self._path(task, each)) for each in task.command.get("inputs", ())]
        with self._lock:
            if task.grant not in self._used_by:
                self._used_by[task.grant] = [path for _, _, path in inputs]
                self._users.update(self._used_by[task.grant])
        for each in task.command.get("inputs", ()):
            self._note_use(self._fetch(task, each, self._path(task, each), connection))
        image = task.command.get("image")
        return Staged(inputs, self._prepare(task, image, connection) if image else None)

    def release(self, task: Task) -> None:
        with self._lock:
            for path in self._used_by.pop(task.grant, ()):
                self._users[path] -= 1
                if not self._users[path]:
                    del self._users[path]
            if self._total > self._limit:
                self._evict()

    def _evict(self) -> None:
        for path in [path for path in self._sizes if path not in self._users]:
            self._total -= self._sizes.pop(path)
            self._fetching.pop(path, None)
            remove_tree(path)
            if self._total <= self._limit:
                return

    def _note_use(self, path: str) -> None:
        size = os.path.getsize(path)
        with self._lock:
            self._total += size - self._sizes.pop(path, 0)
            self._sizes[path] = size

    def _path(self, task: Task, blob: Input) -> str:
        if not is_safe_name(blob["digest"]):
            raise ValueError(f"{blob['digest']!r} is not a digest")
        return os.path.join(self._folder, f"{task.owner}-{blob['digest']}")

    def _fetch(self, task: Task, blob: Input, path: str, connection: Connection, *, is_tree: bool = False) -> str:
        with self._lock:
            fetching = self._fetching.setdefault(path, threading.Lock())
        with fetching:
            if not os.path.exists(path):
                partial, tree = f"{path}.partial", f"{path}.tree"
                try:
                    with open(partial, "w+b") as file:
                        connection.download(task.grant, blob["digest"], file)
                        if is_tree:
                            file.seek(0)
                            unpack(file, tree, keep_links=True)
                    os.rename(tree if is_tree else partial, path)
                finally:
                    remove_tree(partial)
                    remove_tree(tree)
        return path

    def _prepare(self, task: Task, image: str | Input, connection: Connection) -> Image:
        if self._runtime is None:
            raise ContainerError("this node has no container runtime")
        if not isinstance(image, str):
            is_tree = image["kind"] == "archive"
            path = self._path(task, image) + (".image" if is_tree else ".sif")
            image = self._fetch(task, image, path, connection, is_tree=is_tree)
        images = Path(self._folder, f"{task.owner}-images")
        images.mkdir(exist_ok=True)
        return self._runtime.prepare(image, images)
