"""A file is written under a name of ours, and renamed once it is whole."""

import contextlib
import os
from collections.abc import Iterable

from towline._deliver.names import content_hasher
from towline_wire.archive import write_all

_CREATING = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


def write_draft(path: str, blocks: Iterable[bytes], mode: int) -> str:
    """Gives the content's hash."""
    try:
        descriptor = os.open(path, _CREATING, mode)
    except (FileNotFoundError, FileExistsError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        descriptor = os.open(path, _CREATING, mode)
    hasher = content_hasher()
    try:
        for block in blocks:
            hasher.update(block)
            write_all(descriptor, block)
    finally:
        os.close(descriptor)
    return str(hasher.hexdigest())


def mode_of(path: str) -> int | None:
    try:
        # /dev/stdout is a link, which may lead to a plain file and must still not be replaced.
        return os.stat(path, follow_symlinks=not path.startswith("/dev/")).st_mode
    except OSError:
        return None
