"""Brings an image's verified parts onto the node, from the site's shared cache if it has them."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO

from towline_containers.base import ContainerError
from towline_containers.registry.client import LARGEST_DOCUMENT, Registry
from towline_containers.registry.manifests import Blob
from towline_containers.store.shared_cache import open_shared_cache
from towline_wire.room import Room

_DOWNLOADS_AT_ONCE = 3


class Blobs:
    def __init__(self, registry: Registry, shared_cache: Path | None) -> None:
        self.reference = registry.reference
        self._registry = registry
        self._shared = (
            open_shared_cache(shared_cache, registry.reference, registry.credentials) if shared_cache else None
        )

    def manifest(self, name: str) -> bytes:
        """A tag may move, so only a digest is looked up in the cache."""
        if self._shared is None or ":" not in name:
            return self._registry.manifest(name)
        content = io.BytesIO()
        self._shared.provide(name, LARGEST_DOCUMENT, content, lambda _: content.write(self._registry.manifest(name)))
        return content.getvalue()

    def read(self, blob: Blob) -> bytes:
        if blob.size > LARGEST_DOCUMENT:
            raise ContainerError(f"The settings of {self.reference.url} are too large.", "Build the image again.")
        content = io.BytesIO()
        self._fill(content, blob)
        return content.getvalue()

    def fetch(self, blob: Blob, path: Path) -> Path:
        Room().take(str(path), blob.size)
        with path.open("w+b") as file:
            self._fill(file, blob)
        return path

    def fetch_all(self, blobs: Sequence[Blob], folder: Path) -> Iterator[Path]:
        """In order, while the next are on their way."""
        pool = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE)
        try:
            yield from pool.map(self.fetch, blobs, [folder / f"layer-{number}" for number in range(len(blobs))])
        finally:
            pool.shutdown(cancel_futures=True)

    def _fill(self, file: IO[bytes], blob: Blob) -> None:
        download = partial(self._registry.download, blob.digest, blob.size, file)
        if self._shared:
            self._shared.provide(blob.digest, blob.size, file, download)
        else:
            download(lambda: None)
