"""Write one attempt's streams and files where they belong."""

import contextlib
import io
import os
import posixpath
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from towline._deliver.flushing import flush
from towline._deliver.layout import landing, stream_landing, unsent_landing
from towline._deliver.names import Namer, content_hasher
from towline._deliver.new_folder import NewFolder
from towline._deliver.notices import Notices
from towline._deliver.payloads import BlockReader
from towline._deliver.spelling import local_spelling, same_file_key
from towline_core.errors import NotFoundError
from towline_wire.archive import FILE, FOLDER, RENAMED, Entry, read_entries, write_all
from towline_wire.layout import declares_outputs, is_written_by_node
from towline_wire.sync import Payload

ReadPayload = Callable[[Payload | None, Callable[[Iterator[bytes]], object]], None]


class OutputWriter:
    """An entry that was delivered before is written only where its files are missing."""

    def __init__(self, entry: dict[str, Any], namer: Namer, notices: Notices, protected: set[str], partial_name: str):
        self._outputs, self._destination = entry["outputs"], entry["destination"]
        self._index, self._only_missing = entry["index"], entry["delivered"]
        self._namer = namer
        self._notices = notices
        self._protected = protected
        self._partial_name = partial_name
        self._placed: list[str] = []
        self._errors: list[OSError] = []

    def write(self, read: ReadPayload) -> list[str]:
        """Gives the digests of the blobs that are now safely on this disk. One bad path does not stop the others."""
        steps: list[tuple[Any, Callable[[Iterator[bytes]], None]]] = [
            (self._outputs.get(name), partial(self._write_stream, path)) for name, path in self._stream_paths().items()
        ]
        archives = filter(None, (self._outputs.get("files"), *self._outputs.get("more_files", ())))
        steps += [(archive, self._unpack) for archive in archives]
        for payload, consume in steps:
            self._placed = []
            try:
                read(payload, consume)
            except NotFoundError:
                if not self._only_missing:
                    raise
                self._notices.add("released", self._index, [])
            if "digest" in (payload or {}):
                flush(self._placed)
        if self._errors:
            raise self._errors[0]
        if "left_behind" in self._outputs and not self._only_missing:
            self._notices.add("left_behind", self._index, self._outputs["left_behind"])
        return [payload["digest"] for payload, _ in steps if payload and "digest" in payload]

    def _stream_paths(self) -> dict[str, str]:
        names = {stream: self._destination.get(stream) for stream in ("stdout", "stderr")}
        landings = {stream: stream_landing(name, self._destination) for stream, name in names.items() if name}
        paths = {
            key: path for key, path in landings.items() if path and not is_written_by_node(path, self._destination)
        }
        if len(paths) == 2 and paths["stdout"] == paths["stderr"] and "stderr" not in self._outputs:
            del paths["stderr"]
        return paths

    @contextlib.contextmanager
    def _noting_errors(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._errors.append(OSError(error.errno, error.strerror, path))

    def _unpack(self, blocks: Iterator[bytes]) -> None:
        source = io.BufferedReader(BlockReader(blocks), 1 << 20)
        new: NewFolder | None = None
        try:
            for entry in read_entries(source):
                if new and entry.kind in (FILE, FOLDER) and new.holds(entry):
                    new.add(entry)
                    continue
                self._publish(new)
                new = self._write_entry(entry)
            source.read()  # to its end, where the digest is checked
            self._publish(new)
        finally:
            if new:
                new.discard()

    def _write_entry(self, entry: Entry) -> NewFolder | None:
        """Gives the folder that it begins, if that will take the entries below it."""
        is_folder = entry.kind == FOLDER
        path = landing(entry.name, is_folder, self._destination) if entry.kind in (FILE, FOLDER) else None
        if path is None and entry.kind == FILE:
            path = unsent_landing(entry.name, self._destination, self._namer.task)
            if path and not self._only_missing:
                self._notices.add("unsent", self._index, [os.path.relpath(path, self._destination["folder"])])
        if entry.kind == RENAMED:
            self._note_renaming(entry)
        elif path is None:
            self._notices.add("unasked", self._index, [entry.name])
        else:
            if local_spelling(entry.name) != entry.name and not self._only_missing:
                self._notices.add("respelled", self._index, [os.path.basename(path)])
            with self._noting_errors(path):
                if not is_folder:
                    self._write_file(path, entry.content, 0o777 if entry.executable else 0o666, is_stream=False)
                elif self._lands_whole(entry.name) and not os.path.lexists(path):
                    return NewFolder(entry.name, path, self._partial_name)
                else:
                    os.makedirs(path, exist_ok=True)
        return None

    def _lands_whole(self, folder: str) -> bool:
        """Whether all that is in it keeps its place and its name there."""
        is_split = any(posixpath.normpath(name).startswith(folder + "/") for name in self._destination["outputs"])
        return not (is_split or self._destination.get("remaps") or self._only_missing or sys.platform == "win32")

    def _publish(self, new: NewFolder | None) -> None:
        if new:
            self._namer.record(new.contents)
            new.publish()
            self._placed += new.contents

    def _note_renaming(self, entry: Entry) -> None:
        if not self._only_missing:
            why = "protected" if b"".join(entry.content) == b"protected" else "collision"
            self._notices.add(why, self._index, [entry.name])

    def _write_stream(self, path: str, blocks: Iterator[bytes]) -> None:
        with self._noting_errors(path):
            self._write_file(path, blocks, 0o666, is_stream=True)

    def _write_file(self, path: str, blocks: Iterable[bytes], mode: int, *, is_stream: bool) -> None:
        is_named = is_stream or declares_outputs(self._destination) or self._is_remapped(path)
        existing = _mode_of(path)
        # Renaming over a device, such as /dev/null, would destroy it.
        is_special = existing is not None and not (stat.S_ISREG(existing) or stat.S_ISDIR(existing))
        if is_special and is_named:
            if not self._only_missing:
                with open(path, "ab") as special:
                    special.writelines(blocks)
            return
        if is_named and existing is not None and os.path.islink(path):
            path = os.path.realpath(path)
        is_read_only = existing is not None and not existing & stat.S_IWUSR
        if not is_named and (is_special or is_read_only or same_file_key(path) in self._protected):
            self._rename_into_place(path, blocks, mode, partial(self._namer.beside, why="protected"))
        else:
            self._rename_into_place(path, blocks, mode, partial(self._namer.claim, is_stream=is_stream))

    def _is_remapped(self, path: str) -> bool:
        targets = (target for _, target in self._destination.get("remaps") or ())
        return any(path == os.path.normpath(os.path.join(self._destination["folder"], target)) for target in targets)

    def _rename_into_place(
        self, path: str, blocks: Iterable[bytes], mode: int, name: Callable[[str, str], str | None]
    ) -> None:
        partial_path = os.path.join(os.path.dirname(path), self._partial_name)
        placed = False
        try:
            final = name(path, self._spool(partial_path, blocks, mode))
            if final and not (self._only_missing and os.path.lexists(final)):
                os.replace(partial_path, final)
                placed = True
                self._placed.append(final)
        finally:
            if not placed:
                with contextlib.suppress(OSError):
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
        hasher = content_hasher()
        try:
            for block in blocks:
                hasher.update(block)
                write_all(descriptor, block)
        finally:
            os.close(descriptor)
        return str(hasher.hexdigest())


def _mode_of(path: str) -> int | None:
    try:
        # /dev/stdout is a link, which may lead to a plain file and must still not be replaced.
        return os.stat(path, follow_symlinks=not path.startswith("/dev/")).st_mode
    except OSError:
        return None
