"""Large pickles, kept on disk for as long as a call needs them."""

import contextlib
import hashlib
import os
import tempfile
import threading
import weakref


class Blob:
    __slots__ = ("__weakref__", "digest", "path", "size")

    def __init__(self, digest: str, path: str, size: int) -> None:
        self.digest, self.path, self.size = digest, path, size


class Blobs:
    def __init__(self) -> None:
        self._folder = tempfile.mkdtemp(prefix="towline-calls-")
        self._known: weakref.WeakValueDictionary[str, Blob] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def add(self, data: bytes) -> Blob:
        digest = hashlib.sha256(data).hexdigest()
        with self._lock:
            if (blob := self._known.get(digest)) is None:
                descriptor, path = tempfile.mkstemp(dir=self._folder)
                blob = Blob(digest, path, len(data))
                # At exit, calls may still be waiting to be sent.
                weakref.finalize(blob, _remove, path, os.getpid()).atexit = False
                with open(descriptor, "wb") as file:
                    file.write(data)
                self._known[digest] = blob
            return blob

    def close(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            for name in os.listdir(self._folder):
                _remove(os.path.join(self._folder, name), os.getpid())
            os.rmdir(self._folder)


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        with contextlib.suppress(OSError):
            os.unlink(path)
