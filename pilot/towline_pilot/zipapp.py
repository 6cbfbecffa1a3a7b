"""Pack the pilot into the one file that goes to nodes. The same sources always give the same bytes."""

from __future__ import annotations

import io
import zipfile
from pathlib import Path

import towline_containers
import towline_pilot
import towline_wire

_MAIN = b"import towline_pilot.__main__\n"


def build_zipapp() -> bytes:
    members = {"__main__.py": _MAIN}
    for package in (towline_wire, towline_containers, towline_pilot):
        folder = Path(package.__path__[0])
        members.update((path.relative_to(folder.parent).as_posix(), path.read_bytes()) for path in folder.rglob("*.py"))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in sorted(members.items()):
            archive.writestr(zipfile.ZipInfo(name), source, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
