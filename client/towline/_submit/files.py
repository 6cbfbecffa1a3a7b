"""The submitter's files that a bundle needs, each read once and known by its content."""

import base64
import hashlib
import os
import stat
import tempfile
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from towline._api import Api
from towline_core.errors import InputError, did_you_mean
from towline_wire.archive import Packer, is_executable
from towline_wire.sync import INLINE_BYTES

_BLOCK = 1 << 20
_DIGESTS_PER_CALL = 5000
_FEW = 8
_SMALL_BYTES_PER_CALL = 4 << 20
_SETTLED_SECONDS = 3.0  # a file that is younger may change again within one tick of its clock
_SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".r", ".pl", ".jl", ".m", ".rb", ".sub", ".submit", ".dag")


class Content(NamedTuple):
    digest: str
    kind: str  # file, program or archive


# By path: what `stat` said of a file when it was read, and its digest.
Readings = dict[str, tuple[tuple[int, ...], str]]


class Files:
    def __init__(self, readings: Readings | None = None) -> None:
        """`readings` spares a series of submissions from reading the same large files again."""
        self._readings = {} if readings is None else readings
        self.scripts: set[str] = set()  # which no undeclared output may replace
        self._known: dict[tuple[str, bool], Content] = {}
        self._sources: dict[str, str] = {}  # by digest
        self._secrets: dict[str, bytes] = {}  # by digest; they are never written here
        self._archives: tempfile.TemporaryDirectory[str] | None = None

    def close(self) -> None:
        if self._archives:
            self._archives.cleanup()

    def add(self, path: str, role: str, *, keep_links: bool = False) -> Content:
        """`role` names the file in errors."""
        if (path, keep_links) not in self._known:
            try:
                self._known[path, keep_links] = self._read(path, role, keep_links)
            except FileNotFoundError as error:
                raise missing(error.filename, role) from None
            except OSError as error:
                raise InputError(f"cannot read the {role} {error.filename or path}: {error.strerror}") from None
        return self._known[path, keep_links]

    def add_secret(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        self._secrets[digest] = content
        return digest

    def note_shared(self, path: str) -> None:
        """Of an input that the nodes read themselves."""
        if path.lower().endswith(_SCRIPT_SUFFIXES) or (os.path.isfile(path) and os.access(path, os.X_OK)):
            self.scripts.add(path)

    def size(self, digest: str) -> int:
        return os.path.getsize(self._sources[digest]) if digest in self._sources else 0

    def upload(self, api: Api, draft: str) -> None:
        digests = [*self._sources, *self._secrets]
        for first in range(0, len(digests), _DIGESTS_PER_CALL):
            with _reading():
                sizes = {digest: self.size(digest) for digest in digests[first : first + _DIGESTS_PER_CALL]}
            self.send(api, api.call("POST", f"{draft}/inputs", sizes))

    def contents(self) -> dict[str, str] | None:
        """Of all of them, encoded, if they are so small that asking which the broker has would take longer."""
        digests = [*self._sources, *self._secrets]
        with _reading():
            if len(digests) > _FEW or any(self.size(digest) > INLINE_BYTES for digest in digests):
                return None
            return {digest: self._encoded(digest) for digest in digests}

    def offers(self, sent: Container[str]) -> list[dict[str, Any]]:
        """For requests to an open bundle: the `inputs`, and the `contents` of small ones that were not sent before."""
        offers: list[dict[str, Any]] = [{"inputs": {}, "contents": {}}]
        weight = 0
        with _reading():
            for digest in (*self._sources, *self._secrets):
                if len(offers[-1]["inputs"]) >= _DIGESTS_PER_CALL or weight > _SMALL_BYTES_PER_CALL:
                    offers.append({"inputs": {}, "contents": {}})
                    weight = 0
                size = offers[-1]["inputs"][digest] = self.size(digest)
                if size <= INLINE_BYTES and digest not in sent:
                    offers[-1]["contents"][digest] = self._encoded(digest)
                    weight += size
        return offers

    def send(self, api: Api, digests: list[str]) -> None:
        with _reading():
            self._send(api, digests)

    def _encoded(self, digest: str) -> str:
        return base64.b64encode(self._secrets.get(digest) or Path(self._sources[digest]).read_bytes()).decode()

    def _send(self, api: Api, digests: list[str]) -> None:
        small: dict[str, str] = {}
        small_bytes = 0
        for digest in digests:
            if self.size(digest) > INLINE_BYTES:
                api.upload(f"blobs/{digest}", partial(_blocks, self._sources[digest]))
                continue
            small[digest] = self._encoded(digest)
            small_bytes += len(small[digest])
            if small_bytes > _SMALL_BYTES_PER_CALL:
                api.call("POST", "blobs", small)
                small, small_bytes = {}, 0
        if small:
            api.call("POST", "blobs", small)

    def _read(self, path: str, role: str, keep_links: bool) -> Content:
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            return Content(self._note(self._pack(path, role, keep_links)), "archive")
        if not stat.S_ISREG(mode):
            raise InputError(f"the {role} {path} is neither a file nor a folder")
        is_program = is_executable(path, mode)
        if is_program or path.lower().endswith(_SCRIPT_SUFFIXES):
            self.scripts.add(path)
        return Content(self._note(path), "program" if is_program else "file")

    def _pack(self, folder: str, role: str, keep_links: bool) -> str:
        self._archives = self._archives or tempfile.TemporaryDirectory(prefix="towline-")
        descriptor, path = tempfile.mkstemp(dir=self._archives.name)
        with open(descriptor, "wb") as file:
            packer = Packer(file.write, keep_links=keep_links)
            packer.add(folder, "")
            packer.close()
        # An image's devices and sockets are the runtime's business.
        if packer.skipped and not keep_links:
            cause = f"the {role} {os.path.join(folder, packer.skipped[0])} is unreadable, a bad link or a device"
            raise InputError(cause, fix="Mend it, or remove it from the folder.")
        return path

    def _note(self, path: str) -> str:
        found = os.stat(path)
        marks = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        known_marks, digest = self._readings.get(path, ((), ""))
        if marks != known_marks:
            is_settled = time.time() - found.st_ctime > _SETTLED_SECONDS
            hasher = hashlib.sha256()
            for block in _blocks(path):
                hasher.update(block)
            digest = hasher.hexdigest()
            if is_settled and found.st_size > INLINE_BYTES:
                self._readings[path] = marks, digest
        self._sources.setdefault(digest, path)
        return digest


class CheckedFiles(Files):
    """For a dry run, which reads nothing."""

    def _read(self, path: str, role: str, keep_links: bool) -> Content:
        return Content(path, "archive" if stat.S_ISDIR(os.stat(path).st_mode) else "file")


def missing(path: str, role: str) -> InputError:
    folder, name = os.path.split(path)
    neighbours = os.listdir(folder)[:5000] if os.access(folder, os.R_OK) and os.path.isdir(folder) else []
    fix = did_you_mean(name, set(neighbours) - {name}) or "Create it, or correct the path."
    return InputError(f"the {role} {path} does not exist", fix=fix)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}", fix="Submit again.") from None


def _blocks(path: str, start: int = 0) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        file.seek(start)
        while block := file.read(_BLOCK):
            yield block
