"""The outputs that never reach the broker: those for a URL, and those for a disk that the submitter shares."""

from __future__ import annotations

import os
from collections import deque
from typing import Literal, TypedDict

from towline_pilot.folders import remove_tree
from towline_pilot.payloads import FileWriter
from towline_pilot.shared_disk import SharedDisk
from towline_pilot.transfers.carrier import Carrier, Means
from towline_pilot.transfers.retries import IsWanted, TransferError
from towline_wire.command import Destination
from towline_wire.layout import (
    UNSENT_STREAMS,
    Target,
    chosen_pieces,
    is_written_by_node,
    output_target,
    stream_target,
    url_of,
)
from towline_wire.urls import public


class Route(TypedDict):
    destination: Destination
    means: Means
    task: tuple[int, int, int]  # its bundle, index and attempt


class Outbound:
    def __init__(self, route: Route, spill: str, is_wanted: IsWanted) -> None:
        self._destination = route["destination"]
        self._disk = SharedDisk(self._destination, *route["task"])
        self._carrier = Carrier(route["means"], os.path.dirname(spill), is_wanted)
        self._spill = spill
        self._for_urls: dict[str, str] = {}  # the path for each URL
        self._for_disk: deque[tuple[str, str, bool]] = deque()  # from, to, and whether the submission names it
        self._names: dict[str, str] = {}  # by path
        self._clash: str | None = None
        self._folders: list[str] = []
        self._stream_paths: list[str] = []
        self._spilled: list[str] = []
        self._writers: dict[str, FileWriter] = {}

    @property
    def renamed(self) -> list[tuple[str, str]]:
        """Of each file that had to take another name: both names, and why."""
        names = self._disk.renamed.items()
        return [(f"{os.path.basename(due)} as {os.path.basename(path)}", why) for path, (due, why) in names]

    @property
    def unsent(self) -> list[tuple[str, str]]:
        """The path and name of each file that `send` has not got to its place."""
        paths = (*(source for source, _, _ in self._for_disk), *self._for_urls.values())
        return [(path, self._names[path]) for path in paths]

    def open_stream(self, stream: Literal["stdout", "stderr"]) -> FileWriter | None:
        """None if it goes through the broker. Streams with one destination have one writer."""
        written = self._destination.get(stream)
        if not written:
            return None
        target = stream_target(written, self._destination, self._is_folder)
        url = url_of(target, self._destination)
        place = url or self._shared_path(target)
        if place and place not in self._writers:
            if url:
                path = self._for_urls[url] = f"{self._spill}.{stream}"
                self._spilled.append(path)
                self._names[path] = UNSENT_STREAMS + stream
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
            else:
                descriptor, path = self._disk.open_stream(place)
                self._stream_paths.append(path)
            self._writers[place] = FileWriter(descriptor, path, public(url) if url else path)
        return self._writers[place] if place else None

    def take(self, path: str | None, name: str) -> bool:
        """Says whether this output will be sent from here. A folder has no path."""
        target = output_target(name, path is None, self._destination, self._is_folder)
        if target is None:
            return False
        if path:
            self._names[path] = name
        if url := url_of(target, self._destination):
            if path and self._for_urls.setdefault(url, path) != path:
                self._clash = f"two outputs would both go to {public(url)}; {name} is the second"
                return False
            return True
        shared, chosen = self._shared_path(target), chosen_pieces(name, self._destination)
        shared = shared and self._disk.around_links(shared, chosen, is_folder=path is None)
        if shared and path:
            self._for_disk.append((path, shared, not chosen))
        elif shared:
            self._folders.append(shared)
        return shared is not None

    def send(self, *, succeeded: bool) -> None:
        self._finish_streams()
        if self._clash:
            raise TransferError(self._clash)
        try:
            for path in self._folders:
                os.makedirs(path, exist_ok=True)
            while self._for_disk:
                source, path, is_named = self._for_disk[0]
                self._disk.write(source, path, is_named=is_named, succeeded=succeeded)
                self._for_disk.popleft()
        except OSError as error:
            raise TransferError(f"cannot write {path}: {error.strerror}") from None
        self._carrier.send(self._for_urls)

    def close(self) -> None:
        for path in self._spilled:
            remove_tree(path)
        self._finish_streams()

    def _finish_streams(self) -> None:
        for writer in self._writers.values():
            writer.close()
        while self._stream_paths:
            self._disk.finish_stream(self._stream_paths.pop())

    def _shared_path(self, target: Target) -> str | None:
        path = os.path.normpath(os.path.join(self._destination["folder"], *target))
        return path if is_written_by_node(path, self._destination) else None

    def _is_folder(self, written: str) -> bool:
        path = self._shared_path(Target(written, ""))
        return path is not None and os.path.isdir(path)
