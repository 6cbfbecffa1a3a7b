"""Fetch and send by a URL's scheme."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, TypedDict

from towline_pilot.folders import remove_tree
from towline_pilot.transfers import checksums, local, plugins, web
from towline_pilot.transfers.download import download
from towline_pilot.transfers.retries import IsWanted, TransferError, persist
from towline_pilot.transfers.s3 import S3Object
from towline_wire.command import S3Access
from towline_wire.urls import BUILT_IN_SCHEMES, file_path, public, scheme_of

Version = dict[str, str]  # by which a source can tell that a copy is still good; empty if it cannot


class Means(TypedDict):
    """What one task's transfers may use."""

    plugins: dict[str, str]  # programs by scheme; they beat what is built in
    s3: S3Access


class Fetched(NamedTuple):
    version: Version
    is_archive: bool = False  # of a folder


class Carrier:
    """Raises TransferError, which names the URL, or UnwantedError."""

    def __init__(self, means: Means, scratch: str, is_wanted: IsWanted) -> None:
        self._means = means
        self._scratch = scratch
        self._is_wanted = is_wanted

    def fetch(self, url: str, path: str, unless: Version | None = None) -> Fetched | None:
        """Leaves one file at the path. None if the copy with the version `unless` is still good."""
        folder = f"{path}.folder"
        with _naming("cannot fetch", url, (errno.ENOSPC, errno.EDQUOT)):
            if self._handler(url) == "file":
                return persist(partial(_from_disk, file_path(url), path, unless), self._is_wanted)
            version = self._fetch(url, path, unless)
            if version is None or not os.path.isdir(path):
                return None if version is None else Fetched(version)
            os.rename(path, folder)
            try:
                local.pack(folder, path)
            finally:
                remove_tree(folder)
            return Fetched(version, is_archive=True)

    def send(self, paths: dict[str, str]) -> None:
        """Takes each file's path out from under its URL once it has arrived."""
        by_plugin: dict[str, list[tuple[str, str]]] = {}
        for url, path in list(paths.items()):
            with _naming("cannot send to", url):
                handler = self._handler(url)
                if handler == "s3":
                    S3Object(url, self._means["s3"], self._is_wanted).send(path)
                elif handler == "file":
                    with local.draft_beside(path, file_path(url)) as draft:
                        os.replace(draft, file_path(url))
                elif handler in BUILT_IN_SCHEMES:
                    persist(partial(self._put, url, path), self._is_wanted)
                else:
                    by_plugin.setdefault(handler, []).append((url, path))
                    continue
            del paths[url]
        for program, batch in by_plugin.items():
            with _naming("cannot send to", batch[0][0]):
                upload = partial(plugins.transfer, program, batch, self._scratch, self._is_wanted, upload=True)
                persist(upload, self._is_wanted)
            for url, _ in batch:
                del paths[url]

    def _handler(self, url: str) -> str:
        """A plugin's path, or else a built-in scheme."""
        scheme = scheme_of(url) or ""
        if scheme not in (*self._means["plugins"], *BUILT_IN_SCHEMES):
            cause = f"this node has no plugin for {scheme}://; export TOWLINE_PLUGINS in the site's setup"
            raise TransferError(cause, blames_node=True)
        return self._means["plugins"].get(scheme, scheme)

    def _fetch(self, url: str, path: str, unless: Version | None) -> Version | None:
        handler = self._handler(url)
        if handler == "s3":
            return S3Object(url, self._means["s3"], self._is_wanted).fetch(path, unless)
        if handler in BUILT_IN_SCHEMES:
            get = partial(web.ask, "GET", url)
            return download(get, path, self._is_wanted, unless=unless, checksum=checksums.from_url(url))

        def by_plugin() -> None:
            remove_tree(path)
            plugins.transfer(handler, [(url, path)], self._scratch, self._is_wanted, upload=False)

        persist(by_plugin, self._is_wanted)
        if not os.path.exists(path):
            raise TransferError("its plugin reported success, but wrote nothing")
        if os.path.islink(path) or (os.stat(path).st_nlink > 1 and not os.path.isdir(path)):
            _make_private(path)
        return {}

    def _put(self, url: str, path: str) -> None:
        with web.ask("PUT", url, {}, web.file_body(path, 0, os.path.getsize(path), self._is_wanted)):
            pass


def _from_disk(source: str, path: str, unless: Version | None) -> Fetched | None:
    if os.path.isdir(source):
        local.pack(source, path)
        return Fetched({}, is_archive=True)
    return None if local.version_of(source) == unless else Fetched(local.copy_in(source, path))


def _make_private(path: str) -> None:
    """A plugin may link to the original, whose mode and content are not the cache's to change."""
    if not os.path.isdir(path):
        with local.draft_beside(path, path) as draft:
            os.replace(draft, path)


@contextlib.contextmanager
def _naming(doing: str, url: str, passed_on: tuple[int, ...] = ()) -> Iterator[None]:
    try:
        yield
    except TransferError as error:
        raise TransferError(
            f"{doing} {public(url)}: {error}", passing=error.passing, blames_node=error.blames_node
        ) from None
    except OSError as error:
        if error.errno in passed_on:
            raise
        cause = f"{doing} {public(url)} on {socket.gethostname()}: {error.strerror or error}"
        raise TransferError(cause, blames_node=error.errno in (errno.EIO, errno.ESTALE)) from None
