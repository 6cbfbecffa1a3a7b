"""TOWLINE_HOME, and the small private files and locks in it."""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from towline_core.errors import TowlineError


def home_folder() -> Path:
    if given := os.environ.get("TOWLINE_HOME"):
        return Path(given).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("towline", appauthor=False)


def private_folder(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        fix = "Set TOWLINE_HOME to a folder that you can write to."
        raise TowlineError(f"cannot make the folder {path}: {error.strerror}", fix=fix) from None
    return path


def write_private(path: Path, data: bytes) -> None:
    """Whole or not at all, and for this user's eyes only."""
    partial = private_folder(path.parent) / f".{path.name}.{os.urandom(4).hex()}"
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def write_json(path: Path, value: Any) -> None:
    write_private(path, json.dumps(value).encode())


def read_json(path: Path) -> Any:
    """None if the file is missing, or holds no JSON."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


@contextmanager
def locked(path: Path, patience: float = 0.0) -> Iterator[bool]:
    """Says whether the lock was had within `patience` seconds. It ends with the block, or with the process."""
    private_folder(path.parent)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        deadline = time.monotonic() + patience
        while not (held := _try_lock(descriptor)) and time.monotonic() < deadline:
            time.sleep(0.02)
        yield held
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError as error:
        fix = "Set TOWLINE_HOME to a folder on a file system with locks, such as your home folder."
        raise TowlineError(f"cannot lock a file in TOWLINE_HOME: {error.strerror}", fix=fix) from None
    return True
