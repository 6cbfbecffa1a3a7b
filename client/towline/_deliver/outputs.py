"""Write one attempt's streams and files where they belong."""

import contextlib
import filecmp
import io
import os
import posixpath
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from towline._deliver.drafts import mode_of, write_draft
from towline._deliver.flushing import flush
from towline._deliver.layout import landing, stream_landing, unsent_landing
from towline._deliver.names import Namer
from towline._deliver.new_folder import NewFolder
from towline._deliver.notices import Notices
from towline._deliver.payloads import BlockReader
from towline._deliver.spelling import local_spelling
from towline_core.errors import NotFoundError
from towline_wire.archive import FILE, FOLDER, RENAMED, ArchiveError, Entry, read_entries
from towline_wire.guards import Protected, around_links
from towline_wire.layout import chosen_pieces, is_written_by_node
from towline_wire.room import ENTRY_BYTES, Room
from towline_wire.sync import Payload

ReadPayload = Callable[[Payload | None, Callable[[Iterator[bytes]], object]], None]

# Each name is kept in memory, and an entry of 13 bytes would take an inode.
_MOST_ENTRIES = 2_000_000


class OutputWriter:
    """An entry that was delivered before is written only where its files are missing."""

    def __init__(
        self, entry: dict[str, Any], namer: Namer, notices: Notices, protected: Protected, room: Room, partial_name: str
    ):
        self._outputs, self._destination = entry["outputs"], entry["destination"]
        self._index, self._only_missing = entry["index"], entry["delivered"]
        self._namer = namer
        self._notices = notices
        self._protected = protected
        self._room = room
        self._partial_name = partial_name
        self._placed: list[str] = []
        self._error: OSError | None = None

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
        if self._error:
            raise self._error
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
            self._error = self._error or OSError(error.errno, error.strerror, path)

    def _unpack(self, blocks: Iterator[bytes]) -> None:
        source = io.BufferedReader(BlockReader(blocks), 1 << 20)
        new: NewFolder | None = None
        try:
            for number, entry in enumerate(read_entries(source)):
                if number == _MOST_ENTRIES:
                    raise ArchiveError(f"it returned more than {_MOST_ENTRIES:,} files and folders")
                if new and entry.kind in (FILE, FOLDER) and new.holds(entry):
                    self._add_to(new, entry)
                    continue
                self._publish(new)
                new = self._write_entry(entry)
            source.read()  # to its end, where the digest is checked
            self._publish(new)
        finally:
            if new:
                new.discard()

    def _add_to(self, new: NewFolder, entry: Entry) -> None:
        if "/." in entry.name and landing(entry.name, entry.kind == FOLDER, self._destination) is None:
            self._notices.add("unasked", self._index, [entry.name])
        else:
            self._make_room(new.path, entry)
            new.add(entry)

    def _make_room(self, path: str, entry: Entry) -> None:
        self._room.take(path, entry.size + ENTRY_BYTES * (1 + entry.name.count("/")))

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
            chosen = chosen_pieces(entry.name, self._destination)
            path = self._around_links(path, chosen, is_folder)
            with self._noting_errors(path):
                self._make_room(path, entry)
                if not is_folder:
                    mode = 0o777 if entry.executable else 0o666
                    self._write_file(path, entry.content, mode, is_named=not chosen, is_stream=False)
                elif self._lands_whole(entry.name) and not os.path.lexists(path):
                    return NewFolder(entry.name, path, self._partial_name)
                else:
                    os.makedirs(path, exist_ok=True)
        return None

    def _around_links(self, path: str, chosen: int, is_folder: bool) -> str:
        folder = path if is_folder else os.path.dirname(path)
        safe = around_links(folder, chosen - (not is_folder), self._namer.task)
        if safe != folder and not self._only_missing:
            self._notices.add("linked", self._index, [os.path.relpath(safe, self._destination["folder"])])
        return safe + path[len(folder) :]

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
            self._write_file(path, self._while_room(path, blocks), 0o666, is_named=True, is_stream=True)

    def _while_room(self, path: str, blocks: Iterator[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self._room.take(path, len(block) if not path.startswith("/dev/") else 0)
            yield block

    def _write_file(self, path: str, blocks: Iterable[bytes], mode: int, *, is_named: bool, is_stream: bool) -> None:
        """`is_named` is for a file that the submission itself names."""
        existing = mode_of(path)
        # Renaming over a device, such as /dev/null, would destroy it.
        is_special = existing is not None and not (stat.S_ISREG(existing) or stat.S_ISDIR(existing))
        if is_special and is_named:
            if not self._only_missing:
                with open(path, "ab") as special:
                    special.writelines(blocks)
            return
        if is_named and existing is not None and os.path.islink(path):
            path = os.path.realpath(path)
        if not is_named and self._protected.covers(path):
            self._rename_into_place(path, blocks, mode, self._beside_protected)
        else:
            self._rename_into_place(path, blocks, mode, partial(self._namer.claim, is_stream=is_stream))

    def _beside_protected(self, path: str, content: str) -> str | None:
        """A script that comes back as it went, in a folder of inputs, needs no second copy."""
        is_same = os.path.isfile(path) and filecmp.cmp(self._draft_for(path), path, shallow=False)
        return None if is_same else self._namer.beside(path, content, "protected")

    def _draft_for(self, path: str) -> str:
        return os.path.join(os.path.dirname(path), self._partial_name)

    def _rename_into_place(
        self, path: str, blocks: Iterable[bytes], mode: int, name: Callable[[str, str], str | None]
    ) -> None:
        partial_path = self._draft_for(path)
        placed = False
        try:
            final = name(path, write_draft(partial_path, blocks, mode))
            if final and not (self._only_missing and os.path.lexists(final)):
                os.replace(partial_path, final)
                placed = True
                self._placed.append(final)
        finally:
            if not placed:
                with contextlib.suppress(OSError):
                    os.unlink(partial_path)
