"""Who brings a spool's entry home, when several processes could.

Locks are unreliable on clusters' shared disks, so a claim is a file whose holder keeps changing it. Bringing an entry
home twice is harmless, so a claim only has to save work.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterator

_BEAT_SECONDS = 1.0
_STALE_SECONDS = 5.0


class Claim:
    def __init__(self, entry: str) -> None:
        self._path = os.path.join(entry, "claim")
        self._seen: bytes | None = None
        self._seen_since = 0.0

    def take(self) -> bool:
        """False while another process is at work. Ask again and again: that is how its death shows."""
        try:
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            return self._is_stale()
        return True

    @contextlib.contextmanager
    def held(self) -> Iterator[float]:
        """Gives the time by the file server's clock."""
        released = threading.Event()
        heart = threading.Thread(target=self._keep_beating, args=(released,), daemon=True)
        self._beat()
        heart.start()
        try:
            yield os.path.getmtime(self._path)
        finally:
            released.set()
            heart.join()
            with contextlib.suppress(OSError):
                os.unlink(self._path)

    def _is_stale(self) -> bool:
        with open(self._path, "rb") as file:
            beat = file.read()
        if beat != self._seen:
            self._seen, self._seen_since = beat, time.monotonic()
        return time.monotonic() - self._seen_since > _STALE_SECONDS

    def _keep_beating(self, released: threading.Event) -> None:
        while not released.wait(_BEAT_SECONDS):
            self._beat()

    def _beat(self) -> None:
        # A full disk must not keep us from emptying it.
        with contextlib.suppress(OSError), open(self._path, "r+b") as file:
            file.write(os.urandom(8))
