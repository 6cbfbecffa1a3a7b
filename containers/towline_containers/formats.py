"""Tells images from definitions and other files, by how they begin."""

from __future__ import annotations

import os
import re
from pathlib import Path


def first_bytes(path: Path) -> bytes:
    """Nothing, for what is not a readable file."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b""
    with path.open("rb") as file:
        return file.read(65536)


def is_text(start: bytes) -> bool:
    return bool(start) and b"\0" not in start


def is_definition(start: bytes) -> bool:
    # A SIF holds the definition that it was built from.
    return is_text(start) and re.search(rb"(?im)^\s*bootstrap\s*:", start) is not None


def is_packed_image(path: Path) -> bool:
    """A SIF or a SquashFS, which may follow a #! line."""
    start = first_bytes(path)[:64]
    return b"SIF_MAGIC\0" in start or re.match(rb"(#![^\n]*\n)?hsqs", start) is not None
