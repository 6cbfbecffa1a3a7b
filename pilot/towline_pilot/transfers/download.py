"""One file over HTTP: streamed, resumed where it broke off, and verified."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

from towline_pilot.transfers import checksums
from towline_pilot.transfers.retries import IsWanted, TransferError, check, persist
from towline_pilot.transfers.web import Headers, Response, read
from towline_pilot.ways import BLOCK
from towline_wire.room import Room

Get = Callable[[Headers], AbstractContextManager[Response]]


def download(
    get: Get,
    path: str,
    is_wanted: IsWanted,
    *,
    unless: Headers | None = None,
    checksum: checksums.Checksum | None = None,
    is_amazon: bool = False,
) -> Headers | None:
    """Gives what to pass as `unless` next time; or None, if the copy that `unless` describes is still good."""
    with open(path, "wb") as file:
        attempts = _Download(get, file, is_wanted, unless or {}, checksum, is_amazon)
        return persist(attempts.go_on, is_wanted, file.tell)


class _Download:
    def __init__(
        self,
        get: Get,
        file: BinaryIO,
        is_wanted: IsWanted,
        unless: Headers,
        checksum: checksums.Checksum | None,
        is_amazon: bool,
    ) -> None:
        self._get = get
        self._file = file
        self._is_wanted = is_wanted
        self._unless = unless
        self._given = self._checksum = checksum
        self._is_amazon = is_amazon
        self._hasher: Any = None
        self._size: int | None = None
        self._version: str | None = None
        self._was_damaged = False
        self._room = Room()

    def go_on(self) -> Headers | None:
        have = self._file.tell()
        # Halves of different versions must never be joined.
        resumes = 0 < have < (self._size or 0) and bool(self._version or self._checksum)
        rest = {"Range": f"bytes={have}-", **({"If-Range": self._version} if self._version else {})}
        with self._get(rest if resumes else self._unless) as response:
            if response.status == 304 and self._unless:
                return None
            if response.status == 200:
                self._begin(response)
            elif not (resumes and self._is_the_rest(response, have)):
                self._size = None
                raise TransferError("the server sent another part than was asked for", passing=True)
            while block := read(response, BLOCK):
                check(self._is_wanted)
                self._room.take(self._file.name, len(block))
                self._file.write(block)
                if self._hasher:
                    self._hasher.update(block)
            self._verify()
            return _conditions(response)

    def _begin(self, response: Response) -> None:
        self._file.seek(0)
        self._file.truncate()
        self._size, self._version = response.length, _version_of(response)
        self._room.take(self._file.name, self._size or 0)
        self._checksum = self._given or checksums.from_headers(response.headers, is_amazon=self._is_amazon)
        self._hasher = self._checksum.hasher() if self._checksum else None

    def _is_the_rest(self, response: Response, have: int) -> bool:
        span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.getheader("Content-Range", ""))
        return bool(span and (int(span[1]), int(span[2])) == (have, self._size)) and (
            _version_of(response) == self._version
        )

    def _verify(self) -> None:
        have = self._file.tell()
        if self._size is not None and have != self._size:
            raise TransferError(f"the connection broke off after {have} of {self._size} bytes", passing=True)
        if self._checksum and self._hasher.hexdigest() != self._checksum.value:
            cause = f"its {self._checksum.algorithm} is {self._hasher.hexdigest()}, and not {self._checksum.value}"
            # Twice the wrong content is no accident of the network.
            is_first, self._was_damaged = not self._was_damaged, True
            raise TransferError(cause, passing=is_first)


def _version_of(response: Response) -> str | None:
    tag = response.getheader("ETag", "")
    return tag if tag.startswith('"') else response.getheader("Last-Modified")


def _conditions(response: Response) -> Headers:
    tag, modified = response.getheader("ETag"), response.getheader("Last-Modified")
    if modified and modified == response.getheader("Date"):
        return {}  # it may change again within this second, and many servers make their tags from the time
    return {"If-None-Match": tag} if tag else {"If-Modified-Since": modified} if modified else {}
