"""Pack the pilot into the one file that goes to nodes. The same sources always give the same bytes."""

from __future__ import annotations

import hashlib
import io
import marshal
import zipfile
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER, find_spec
from pathlib import Path

_PACKAGES = ("towline_wire", "towline_containers", "towline_pilot")
_MAIN = b'''import os, sys, zipimport


class Importer(zipimport.zipimporter):
    def get_filename(self, name):
        """The standard one compiles the whole module only to tell its name, so that each is compiled twice."""
        path = os.path.join(self.archive, *name.split("."))
        return os.path.join(path, "__init__.py") if self.is_package(name) else path + ".py"


sys.path_hooks.insert(0, Importer)
sys.path_importer_cache.clear()
import towline_pilot.__main__
'''
# PEP 552: bytecode that is not compared with its source. Another version of Python passes over it.
_UNCHECKED_HEADER = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)


def build_zipapp() -> bytes:
    members = {"__main__.py": _MAIN, **{name: path.read_bytes() for name, path in _sources().items()}}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in sorted(members.items()):
            archive.writestr(zipfile.ZipInfo(name), source, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def sources_digest() -> str:
    """It changes whenever the zipapp would, and takes a fifth of the time."""
    hasher = hashlib.sha256()
    for name, path in sorted(_sources().items()):
        hasher.update(b"%s\0%s\0" % (name.encode(), path.read_bytes()))
    return hasher.hexdigest()


def with_bytecode(zipapp: bytes) -> bytes:
    """The same pilot, which this Python starts without compiling. These bytes differ between installations."""
    buffer = io.BytesIO(zipapp)
    with zipfile.ZipFile(buffer, "a") as archive:
        for name, path in _sources().items():
            code = SourceFileLoader(name, str(path)).get_code(name)
            archive.writestr(zipfile.ZipInfo(f"{name}c"), _UNCHECKED_HEADER + marshal.dumps(code))
    return buffer.getvalue()


def _sources() -> dict[str, Path]:
    folders = [Path(spec.origin).parent for spec in map(find_spec, _PACKAGES) if spec and spec.origin]
    return {path.relative_to(folder.parent).as_posix(): path for folder in folders for path in folder.rglob("*.py")}
