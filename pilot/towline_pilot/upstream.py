"""Bring the outputs of earlier tasks onto the node, as inputs."""

from __future__ import annotations

import base64
import io
import posixpath
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from towline_pilot.cache_index import CacheIndex, Item
from towline_pilot.connection import Connection
from towline_pilot.holdings import Task
from towline_pilot.sandbox import CachedInput
from towline_pilot.transfers.retries import TransferError
from towline_wire.archive import FILE, FOLDER, Entry, Packer, read_entries
from towline_wire.command import Upstream
from towline_wire.sync import UpstreamOutput


class _Contents(NamedTuple):
    """The facts of an item, which is one archive of all the small outputs."""

    large: list[tuple[str, str, str]]  # those that stay blobs of their own: each one's name, kind and digest
    origins: dict[str, str]  # for each file, the task that it came from


def stage_upstream(
    task: Task, cache_index: CacheIndex, connection: Connection, blob: Callable[[str], Item]
) -> list[CachedInput]:
    """Each set of outputs is gathered once, however many of the node's tasks take it."""
    inputs: list[CachedInput] = []
    origins = {each["name"]: "its own inputs" for each in task.command.get("inputs", ())}
    for wanted in task.command.get("upstream", ()):
        key = (task.owner, "upstream", task.grant[0], task.grant[1] if wanted["each"] else None, repr(wanted))
        item = cache_index.hold(task.grant, key, _Gathering(task, wanted, connection, blob).make)
        for name, origin in item.facts.origins.items():
            _claim(origins, name, origin)
        inputs.append(("", "archive", item.path, item.seal))
        for name, kind, digest in item.facts.large:
            large = blob(digest)
            inputs.append((name, kind, large.path, large.seal))
    return inputs


class _Gathering:
    def __init__(self, task: Task, wanted: Upstream, connection: Connection, blob: Callable[[str], Item]) -> None:
        self._task = task
        self._wanted = wanted
        self._connection = connection
        self._blob = blob
        self._names = [posixpath.normpath(name) for name in wanted["names"]]
        self._found: set[str] = set()
        self._contents = _Contents([], {})

    def make(self, path: str, old: Item | None) -> Item:
        if old:
            return old
        self._contents = _Contents([], {})
        with open(path, "wb") as file:
            packer = Packer(file.write)
            for output in self._outputs():
                self._add(output, packer, file)
            packer.close()
        for name in self._names:
            if name not in self._found:
                source = f"task {self._wanted['bundle']}.{self._task.grant[1]}"
                source = source if self._wanted["each"] else f"bundle {self._wanted['bundle']}"
                raise TransferError(f"{name} is not among the outputs of {source}")
        return Item(path, None, self._contents)

    def _outputs(self) -> Iterator[UpstreamOutput]:
        task, first = self._task, None if self._wanted["each"] else 0
        while True:
            page = self._connection.list_upstream(task.grant, self._wanted["bundle"], first, lambda: not task.stopping)
            if page["error"]:
                raise TransferError(page["error"])
            yield from page["outputs"]
            if (first := page["next"]) is None:
                return

    def _add(self, output: UpstreamOutput, packer: Packer, file: BinaryIO) -> None:
        numbered = [str(output["task"])] if self._wanted["numbered"] else []
        folder = "/".join(filter(None, (self._wanted["into"], *numbered)))
        origin, name, payload = f"task {self._wanted['bundle']}.{output['task']}", output["name"], output["payload"]
        if numbered and not self._names:
            packer.add_folder(folder)
        if name is None:
            self._add_archive(output, folder, origin, packer, file)
        elif self._is_chosen(name):
            path = posixpath.join(folder, name)
            _claim(self._contents.origins, path, origin)
            if "digest" in payload:
                self._contents.large.append((path, "file", payload["digest"]))
            else:
                packer.add_entry(FILE, path, base64.b64decode(payload.get("data", "")))

    def _add_archive(self, output: UpstreamOutput, folder: str, origin: str, packer: Packer, file: BinaryIO) -> None:
        digest = output["payload"].get("digest")
        is_used_as_it_is = digest and not self._names
        if digest and is_used_as_it_is:
            self._contents.large.append((folder, "archive", digest))
        data = base64.b64decode(output["payload"].get("data", ""))
        with open(self._blob(digest).path, "rb") if digest else io.BytesIO(data) as archive:
            for entry in read_entries(archive):
                if entry.kind in (FILE, FOLDER) and self._is_chosen(entry.name):
                    path = posixpath.join(folder, entry.name)
                    if entry.kind == FILE:
                        _claim(self._contents.origins, path, origin)
                    if not is_used_as_it_is:
                        _copy(entry, path, packer, file)

    def _is_chosen(self, path: str) -> bool:
        matching = [name for name in self._names if path == name or path.startswith(f"{name}/")]
        self._found.update(matching)
        return bool(matching or not self._names)


def _copy(entry: Entry, name: str, packer: Packer, file: BinaryIO) -> None:
    packer.begin_entry(entry.kind, name, entry.executable, entry.size)
    packer.flush()
    file.writelines(entry.content)


def _claim(origins: dict[str, str], name: str, origin: str) -> None:
    if origins.setdefault(name, origin) != origin:
        cause = f"{name} would come from both {origins[name]} and {origin}"
        raise TransferError(f"{cause}; keep them apart with `numbered` or `into`, or name the outputs to take")
