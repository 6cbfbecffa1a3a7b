"""Takes turns with other pilots, on this host or others, over a file system that they share.

The lock only saves work: files are published by renaming and verified when read. So where the file system has no locks,
or the holder has gone silent, the waiter goes ahead.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

# Longer than a download waits for its next byte, and than NFS caches a file's times.
SILENCE_SECONDS = 150.0
_BEAT_SECONDS = 5.0
_POLL_SECONDS = 0.1


@contextlib.contextmanager
def turn(path: Path) -> Iterator[Callable[[], None]]:
    """Gives a function to call on any progress. The kernel releases the lock of a holder that is killed."""
    last_beat = 0.0

    def beat() -> None:
        nonlocal last_beat
        if time.monotonic() - last_beat > _BEAT_SECONDS:
            last_beat = time.monotonic()
            with contextlib.suppress(OSError):
                os.utime(path)

    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            held.callback(os.close, descriptor)
            _wait_for(descriptor)
        yield beat


def _wait_for(descriptor: int) -> None:
    import fcntl  # Windows has none, and imports this package

    # Only changes of the file's time count, since hosts' clocks need not agree.
    seen, seen_at = None, time.monotonic()
    while time.monotonic() - seen_at < SILENCE_SECONDS:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        if (changed := os.fstat(descriptor).st_mtime_ns) != seen:
            seen, seen_at = changed, time.monotonic()
        time.sleep(_POLL_SECONDS)
