"""A task's state as one archive.

It holds `files/` as they lay in the task's folder, what was printed so far as `stream0` and `stream1`, and `facts`:
JSON with that folder's path and the files' times, by which programs often tell their latest checkpoint.
"""

from __future__ import annotations

import io
import json
import os
import tempfile
from collections.abc import Sequence
from typing import Union

from towline_pilot.folders import remove_tree
from towline_pilot.payloads import PayloadWriter, Writer
from towline_pilot.sandbox import Snapshot
from towline_wire.archive import FILE, ArchiveError, Packer, unpack
from towline_wire.sync import INLINE_BYTES

Source = Union[bytes, str]  # an archive, or its path

_BLOCK = 1 << 20


def pack(archive: PayloadWriter, folder: str, state: Snapshot, streams: Sequence[Writer]) -> None:
    packer = Packer(archive.write, keep_links=True)
    for name in state:
        packer.add(os.path.join(folder, name), f"files/{name}")
    if packer.skipped and (unread := [name for name in packer.skipped if _is_plain(folder, name)]):
        raise ArchiveError(f"cannot read {unread[0].partition('/')[2]}")
    for number, stream in enumerate(streams):
        if isinstance(stream, PayloadWriter) and stream.size <= INLINE_BYTES:
            packer.add_entry(FILE, f"stream{number}", stream.head)
        elif os.path.isfile(stream.spill_path):
            packer.add(os.path.realpath(stream.spill_path), f"stream{number}")
    times = {name + below: seal[1] for name, seals in state.items() for below, seal in seals.items() if seal[1]}
    packer.add_entry(FILE, "facts", json.dumps({"folder": folder, "times": times}).encode())
    packer.close()
    if archive.error:
        raise archive.error


def restore(source: Source, folder: str, temp: str, streams: Sequence[Writer]) -> None:
    """Over the inputs that are in the folder."""
    opened = tempfile.mkdtemp(dir=temp)
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb", _BLOCK) as archive:
            unpack(archive, opened, keep_links=True)
        # Another site made it, so none of its links is followed.
        kinds = {entry.name: entry for entry in os.scandir(opened) if not entry.is_symlink()}
        if "facts" not in kinds:
            raise ArchiveError("this is not a checkpoint")
        with open(kinds["facts"], "rb") as file:
            facts = json.load(file)
        if "files" in kinds:
            _move_in(kinds["files"].path, folder, "", facts["folder"], facts["times"])
        for number, stream in enumerate(streams):
            if f"stream{number}" in kinds:
                _replay(kinds[f"stream{number}"].path, stream)
    finally:
        remove_tree(opened)


def _is_plain(folder: str, entry: str) -> bool:
    """Sockets and pipes hold no state."""
    path = os.path.join(folder, entry.partition("/")[2])
    return os.path.isfile(path) or os.path.isdir(path)


def _move_in(source: str, folder: str, below: str, old_folder: str, times: dict[str, int]) -> None:
    for entry in list(os.scandir(source)):
        name = below + entry.name
        path = os.path.join(folder, name)
        if entry.is_dir(follow_symlinks=False):
            if os.path.islink(path) or not os.path.isdir(path):
                remove_tree(path)
                os.mkdir(path)
            _move_in(entry.path, folder, f"{name}/", old_folder, times)
            continue
        remove_tree(path)
        if not entry.is_symlink():
            os.rename(entry.path, path)
            if name in times:
                os.utime(path, ns=(times[name], times[name]))
        elif (target := os.readlink(entry.path)).startswith(f"{old_folder}/"):
            os.symlink(folder + target[len(old_folder) :], path)
        else:
            os.symlink(target, path)


def _replay(path: str, stream: Writer) -> None:
    with open(path, "rb") as file:
        while block := file.read(_BLOCK):
            stream.write(block)
