"""Append each event to its log once, though a client may die between writing a page and acknowledging it."""

import os
from pathlib import Path

from towline._home import read_json, write_json


def append_once(note: Path, entries: dict[str, dict[int, str]]) -> None:
    """`entries` has each log's texts by event. `note` keeps which events were begun last, and where in each log."""
    earlier = read_json(note) or {}
    begun = {path: earlier[path] for path in earlier if entries.get(path, {}).keys() & earlier[path]["events"]}
    starts = {path: begun.get(path) or {"start": _size(path), "events": []} for path in entries}
    write_json(note, {path: {**at, "events": list({*at["events"], *entries[path]})} for path, at in starts.items()})
    for path, texts in entries.items():
        encoded = [text.replace("\n", os.linesep).encode(errors="replace") for text in texts.values()]
        missing = _missing(_read_from(path, begun[path]["start"]), encoded) if path in begun else encoded
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab") as file:
            file.write(b"".join(missing))


def _missing(written: bytes, texts: list[bytes]) -> list[bytes]:
    """Other bundles may have written in between, and the last entry may have been cut short."""
    missing, position = [], 0
    for text in texts:
        if (found := written.find(text, position)) >= 0:
            position = found + len(text)
        else:
            missing.append(text)
    cut_short = written.rpartition(f"{os.linesep}...{os.linesep}".encode())[2]
    return [missing[0].removeprefix(cut_short), *missing[1:]] if missing else []


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


def _read_from(path: str, start: int) -> bytes:
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        file.seek(start)
        return file.read()
