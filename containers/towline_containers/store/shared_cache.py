"""One repository's blobs in a site's shared cache: few and large files, each verified whenever it is read."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

from towline_containers.references import Reference
from towline_containers.registry.credentials import Credentials
from towline_containers.store.locks import turn

_BLOCK = 2**20
_ABANDONED_SECONDS = 24 * 3600
_KEY_ROUNDS = 20_000


def open_shared_cache(cache: Path, reference: Reference, credentials: Credentials | None) -> SharedCache | None:
    """None, with a warning, if the cache is of no use. Tasks then run all the same."""
    own = cache / f"user-{os.geteuid()}"
    # Knowing a digest must grant nothing, so what one login pulled is found only with the same login.
    repository = f"{reference.host}/{reference.repository}".encode()
    key = hashlib.pbkdf2_hmac("sha256", json.dumps(credentials).encode(), repository, _KEY_ROUNDS, 16).hex()
    try:
        own.mkdir(0o700, parents=True, exist_ok=True)
        found = own.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
            raise OSError(f"{own} must be a folder of this account's, with mode 700")
        (own / key).mkdir(0o700, exist_ok=True)
    except OSError as error:
        _warn(error)
        return None
    return SharedCache(own / key)


class SharedCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def provide(self, digest: str, size: int, file: IO[bytes], fetch: Callable[[Callable[[], None]], object]) -> None:
        """Fills the empty `file` from the cache, or else by `fetch`, for the others too. `size` is an upper bound."""
        path = self._folder / digest.replace(":", "-")
        if _copy_verified(path, digest, size, file):
            return
        with turn(path.with_suffix(".lock")) as beat:
            if not _copy_verified(path, digest, size, file):
                fetch(beat)
                _publish(file, path, beat)


def _copy_verified(path: Path, digest: str, size: int, file: IO[bytes]) -> bool:
    algorithm, _, expected = digest.partition(":")
    hasher = hashlib.new(algorithm)
    with contextlib.suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as kept:
        found = os.fstat(kept.fileno())
        if stat.S_ISREG(found.st_mode) and found.st_uid == os.geteuid() and found.st_size <= size:
            while block := kept.read(_BLOCK):
                hasher.update(block)
                file.write(block)
            if hasher.hexdigest() == expected:
                with contextlib.suppress(OSError):
                    os.utime(path)  # so that whoever prunes the cache can tell what is in use
                return True
    file.seek(0)
    file.truncate()
    return False


def _publish(file: IO[bytes], path: Path, beat: Callable[[], None]) -> None:
    partial = path.with_suffix(f".{os.urandom(8).hex()}.partial")
    try:
        for left in path.parent.glob("*.partial"):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - left.stat().st_mtime > _ABANDONED_SECONDS:
                    left.unlink()
        file.seek(0)
        with partial.open("xb") as copy:
            while block := file.read(_BLOCK):
                copy.write(block)
                beat()
        partial.chmod(0o400)
        partial.replace(path)
    except OSError as error:
        _warn(error)
        with contextlib.suppress(OSError):
            partial.unlink()


def _warn(error: OSError) -> None:
    print(f"towline: not using the shared image cache: {error}. Check the site's `image_cache`.", file=sys.stderr)
