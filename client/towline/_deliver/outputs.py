"""Write one task's streams and files where they belong, without losing any other task's."""

import base64
import contextlib
import hashlib
import io
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from towline._api import Api
from towline._deliver.journal import SEVERAL, Journal
from towline._deliver.layout import landing
from towline._deliver.notices import Notices
from towline_core.errors import NotFoundError
from towline_wire.archive import FILE, FOLDER, ArchiveError, read_entries
from towline_wire.sync import Payload

_EMPTY = hashlib.blake2b(digest_size=12).hexdigest()


def read_payload(api: Api, bundle: int, payload: Payload | None, consume: Callable[[Iterator[bytes]], object]) -> None:
    if not payload or "digest" not in payload:
        consume(iter([base64.b64decode((payload or {}).get("data", ""))]))
        return

    def verified(blocks: Iterator[bytes]) -> Iterator[bytes]:
        hasher = hashlib.sha256()
        for block in blocks:
            hasher.update(block)
            yield block
        if hasher.hexdigest() != payload["digest"]:
            raise ArchiveError("its output was damaged in the broker's store, or on the way")

    api.download(f"bundles/{bundle}/blobs/{payload['digest']}", lambda blocks: consume(verified(blocks)))


class OutputWriter:
    def __init__(self, api: Api, bundle: int, protected: set[str], journal: Journal, notices: Notices) -> None:
        self._api = api
        self._bundle = bundle
        self._protected = protected
        self._journal = journal
        self._notices = notices
        self._index = 0
        self._only_missing = False
        self._durable = False

    def write(self, entry: dict[str, Any]) -> list[str]:
        """Gives the digests of the blobs that are now safely on this disk."""
        outputs, destination = entry["outputs"], entry["destination"]
        self._index, self._only_missing = entry["index"], entry["delivered"]
        steps = [(outputs.get("files"), partial(self._unpack, destination))] if "files" in outputs else []
        paths = {
            name: os.path.join(destination["folder"], destination[name])
            for name in ("stderr", "stdout")
            if destination.get(name)
        }
        if len(paths) == 2 and paths["stdout"] == paths["stderr"] and "stderr" not in outputs:
            del paths["stderr"]
        steps += [
            (outputs.get(name), partial(self._write_stream, os.path.normpath(path))) for name, path in paths.items()
        ]
        for payload, consume in steps:
            # The broker may drop a blob once we have it, so by then it must be on disk.
            self._durable = "digest" in (payload or {})
            try:
                read_payload(self._api, self._bundle, payload, consume)
            except NotFoundError:
                if not self._only_missing:
                    raise
                self._notices.add("released", self._index, [])
        if "left_behind" in outputs and not self._only_missing:
            self._notices.add("left_behind", self._index, outputs["left_behind"])
        return [payload["digest"] for payload, _ in steps if payload and "digest" in payload]

    def _unpack(self, destination: dict[str, Any], blocks: Iterator[bytes]) -> None:
        source = io.BufferedReader(_Stream(blocks))
        for entry in read_entries(source):
            path = landing(entry.name, entry.kind == FOLDER, destination) if entry.kind in (FILE, FOLDER) else None
            if path is None:
                self._notices.add("unasked", self._index, [entry.name])
            elif entry.kind == FOLDER:
                os.makedirs(path, exist_ok=True)
            else:
                is_protected = destination.get("outputs") in (None, ["."], ["./"]) and path in self._protected
                self._write_file(path, entry.content, executable=entry.executable, protected=is_protected)
        source.read()  # to its end, where the digest is checked

    def _write_stream(self, path: str, blocks: Iterator[bytes]) -> None:
        if path.startswith("/dev/") and os.path.exists(path) and not stat.S_ISREG(os.lstat(path).st_mode):
            with open(path, "ab") as device:
                device.writelines(blocks)
        else:
            self._write_file(path, blocks, is_stream=True)

    def _write_file(
        self,
        path: str,
        blocks: Iterable[bytes],
        *,
        executable: bool = False,
        protected: bool = False,
        is_stream: bool = False,
    ) -> None:
        partial_path = os.path.join(os.path.dirname(path), f".towline-{self._bundle}.partial")
        try:
            content = self._spool(partial_path, blocks, 0o777 if executable else 0o666)
            final = self._beside(path, "protected") if protected else self._claim(path, content, is_stream)
            if final and not (self._only_missing and os.path.lexists(final)):
                os.replace(partial_path, final)
                if self._durable:
                    _flush_folder(os.path.dirname(final))
                return
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(partial_path)
            raise
        os.unlink(partial_path)

    def _spool(self, path: str, blocks: Iterable[bytes], mode: int) -> str:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        try:
            descriptor = os.open(path, flags, mode)
        except (FileNotFoundError, FileExistsError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            descriptor = os.open(path, flags, mode)
        hasher = hashlib.blake2b(digest_size=12)
        with open(descriptor, "wb") as file:
            for block in blocks:
                hasher.update(block)
                file.write(block)
            if self._durable:
                file.flush()
                os.fsync(descriptor)
        return hasher.hexdigest()

    def _claim(self, path: str, content: str, is_stream: bool) -> str | None:
        """The path to write to: this one, unless another task's different content is there."""
        holder, held = self._journal.holder(path) or (self._index, None)
        if holder == self._index or (is_stream and held == _EMPTY):
            self._journal.record(path, self._index, content)
            return path
        if held == content:
            if holder != SEVERAL:
                self._journal.record(path, SEVERAL, content)
            return path
        return None if is_stream and content == _EMPTY else self._beside(path, "collision")

    def _beside(self, path: str, why: str) -> str:
        folder, name = os.path.split(path)
        stem, dot, suffixes = name.partition(".") if name[0] != "." else (name, "", "")
        own_name = f"{stem}.{self._bundle}.{self._index}{dot}{suffixes}"
        if not self._only_missing:
            self._notices.add(why, self._index, [f"{name} as {own_name}"])
        return os.path.join(folder, own_name)


class _Stream(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(filter(None, self._blocks), b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def _flush_folder(folder: str) -> None:
    with contextlib.suppress(OSError):  # not every system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
