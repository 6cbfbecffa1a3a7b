"""How one task ended."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from towline._deliver.payloads import BlockReader, read_payload
from towline_core.errors import NotFoundError, did_you_mean
from towline_wire.archive import FILE, Entry, read_entries

if TYPE_CHECKING:
    from towline._bundle import Bundle

MEASURES = ("exit_code", "signal", "site", "host", "runtime", "cpu_time", "peak_memory", "peak_disk")


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """From `Bundle.results`. Streams and files are read from the broker when asked for, while the client is open."""

    index: int
    item: Any  # as it was given; None in a process that did not submit the bundle
    state: str
    reason: str | None  # why it is not done
    attempts: int
    exit_code: int | None
    signal: int | None
    site: str | None
    host: str | None
    runtime: float | None  # seconds
    cpu_time: float | None
    peak_memory: int | None  # bytes
    peak_disk: int | None
    _bundle: "Bundle" = field(repr=False)
    _outputs: dict[str, Any] | None = field(repr=False)  # None: ask the broker

    def __repr__(self) -> str:
        return f"<Result {self._bundle.number}.{self.index}: {self.state}{f', {self.reason}' if self.reason else ''}>"

    @property
    def ok(self) -> bool:
        """The task is done."""
        return self.state == "done"

    @cached_property
    def stdout(self) -> str:
        """Read as UTF-8. `Bundle.copy_stream` gives the bytes, without holding them in memory."""
        return self._stream("stdout")

    @cached_property
    def stderr(self) -> str:
        return self._stream("stderr")

    @cached_property
    def files(self) -> list[str]:
        """The output files that it sent to the broker, by their paths in the task's folder."""
        names: list[str] = []
        self._visit_files(lambda entry: names.append(entry.name))
        return names

    def read(self, name: str) -> bytes:
        """One of `files`, whatever name it was given at home."""
        found: list[bytes] = []
        self._visit_files(lambda entry: found.append(b"".join(entry.content)) if entry.name == name else None)
        if not found:
            fix = did_you_mean(name, self.files) or f"Its files are: {', '.join(self.files[:20]) or 'none'}."
            raise NotFoundError(f"task {self._bundle.number}.{self.index} returned no file {name}", fix=fix)
        return found[0]

    def _stream(self, name: Literal["stdout", "stderr"]) -> str:
        content = io.BytesIO()
        payload = (self._outputs or {}).get(name)
        is_at_hand = self._outputs is not None and "digest" not in (payload or {})
        if is_at_hand:
            read_payload(self._bundle._api, self._bundle.number, payload, content.writelines)
        # Of a stream that the node wrote to a shared disk, the broker has only a note and the end.
        if not is_at_hand or content.getvalue().startswith(b"[towline: this is the end"):
            content = io.BytesIO()
            self._bundle.copy_stream(self.index, name, content)
        return content.getvalue().decode(errors="replace")

    def _visit_files(self, visit: Callable[[Entry], object]) -> None:
        if self._outputs is None and self._bundle._api.get(f"bundles/{self._bundle.number}/notes")["purged"]:
            raise NotFoundError(f"the files of bundle {self._bundle.number} have been purged")
        outputs = self._outputs or {}
        for payload in filter(None, (outputs.get("files"), *outputs.get("more_files", ()))):
            read_payload(self._bundle._api, self._bundle.number, payload, partial(_visit_archive, visit))


def _visit_archive(visit: Callable[[Entry], object], blocks: Iterator[bytes]) -> None:
    archive = io.BufferedReader(BlockReader(blocks))
    for entry in read_entries(archive):
        if entry.kind == FILE:
            visit(entry)
    archive.read()  # the digest is checked at the end
