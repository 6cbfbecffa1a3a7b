"""Copy files privately and for good, hashing them on the way."""

import os
from pathlib import Path
from typing import BinaryIO

from towline_broker.operations.reading import digest_of
from towline_broker.store.blob_files import flush


def copy_file(source: BinaryIO, path: Path, expected: str | None = None) -> str:
    """Gives the content's digest. The copy appears whole, and only if that is the expected one."""
    make_folder(path.parent)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as copy:
            digest = digest_of(source, copy)
            copy.flush()
            os.fsync(copy.fileno())
        if expected in (None, digest):
            partial.replace(path)
        return digest
    finally:
        partial.unlink(missing_ok=True)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o700)


def flush_folders(root: Path) -> None:
    for folder, _, _ in os.walk(root):
        flush(Path(folder))
