"""The kit: one zip file that any matching Python runs as a worker, with cloudpickle and the user's own modules."""

import contextlib
import io
import os
import re
import site
import sys
import zipfile
from collections.abc import Iterable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import cloudpickle

from towline._executor import worker
from towline._executor.blobs import Blob, Blobs
from towline._warnings import warn

_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
_OURS = re.compile(r"towline(_(wire|core|containers|pilot|sites|broker))?|cloudpickle|__main__|__mp_main__")
_MOST_FILES_IN_A_PACKAGE = 2000


class Kit:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        script = getattr(sys.modules.get("__main__"), "__file__", None)
        self._beside = os.path.dirname(os.path.realpath(script)) if script else os.getcwd()
        prefixes = (sys.prefix, sys.base_prefix, sys.exec_prefix, site.getuserbase())
        self._installed = tuple(os.path.join(prefix, lib, "") for prefix in prefixes for lib in ("lib", "lib64", "Lib"))
        if not script or self._is_installed(script):  # a notebook, or a tool such as pytest
            self._beside = os.getcwd()
        self._named: list[str] = []
        self._seen: set[str] = set()
        self._looked_for: set[str] = set()
        self._module_count = 0
        self._files: dict[str, str] = {}  # paths, by their names in the kit
        self._marks: object = None
        self._blob: Blob | None = None

    def note_names(self, names: Iterable[str]) -> None:
        """A function may import one of these only when it is called. Any thread may tell us."""
        self._named.extend(name for name in names if name not in self._looked_for)

    def current(self) -> Blob:
        """A new one once a module has been imported or edited, which makes the workers start afresh."""
        if len(sys.modules) != self._module_count:
            self._module_count = len(sys.modules)
            self._add_imported()
        while self._named:
            self._add_beside(self._named.pop())
        marks = [_mark(path) for path in self._files.values()]
        if self._blob is None or marks != self._marks:
            self._blob, self._marks = self._blobs.add(self._build()), marks
        return self._blob

    def _is_installed(self, path: str) -> bool:
        return path.startswith(self._installed) or "site-packages" in path or "dist-packages" in path

    def _add_imported(self) -> None:
        for name, module in sorted(sys.modules.copy().items(), key=lambda item: str(item[0])):
            if name not in self._seen and isinstance(name, str):
                self._seen.add(name)
                # Not by `getattr`, which would wake a module that loads lazily.
                with contextlib.suppress(AttributeError):
                    path = object.__getattribute__(module, "__dict__").get("__file__")
                    if isinstance(path, str) and path.endswith(".py") and not self._is_installed(path):
                        self._add(name, os.path.abspath(path))

    def _add_beside(self, name: str) -> None:
        if name not in self._looked_for:
            self._looked_for.add(name)
            for path in (os.path.join(self._beside, name, "__init__.py"), os.path.join(self._beside, f"{name}.py")):
                if name not in sys.modules and os.path.isfile(path):
                    self._add(name, path)
                    return

    def _add(self, name: str, path: str) -> None:
        top = name.partition(".")[0]
        if _OURS.fullmatch(top) or top in sys.stdlib_module_names:
            return
        # A node that has its own copy of a module from elsewhere also has that one's data files, so it is preferred.
        is_beside = os.path.realpath(path).startswith(os.path.join(self._beside, top))
        stem = ("first/" if is_beside else "last/") + name.replace(".", "/")
        if os.path.basename(path) == "__init__.py":
            found = {f"{stem}/{below}": each for below, each in _package(name, Path(path).parent)}
        else:
            found = {f"{stem}.py": path}
        if top != name and top in sys.modules and self._is_left_out(top):
            return
        for inside, each in found.items():
            if inside not in self._files:
                self._files[inside] = each
                self._named.extend(_imports(each))

    def _is_left_out(self, package: str) -> bool:
        """Some of a package would hide the node's whole copy."""
        is_regular = getattr(sys.modules[package], "__file__", None) is not None
        return is_regular and not any(f"{place}/{package}/__init__.py" in self._files for place in ("first", "last"))

    def _build(self) -> bytes:
        own, pickler = Path(worker.__file__).parent, Path(cloudpickle.__file__).parent
        files = {"__main__.py": own / "start.py", **{name: Path(path) for name, path in self._files.items()}}
        files |= {f"_towline_worker/{path.name}": path for path in own.glob("*.py")}
        files |= {f"cloudpickle/{path.name}": path for path in pickler.glob("*.py")}
        folders = {name[: slash.end()] for name in files for slash in re.finditer("/", name)}
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as kit:
            for folder in sorted(folders):  # without these, no namespace package is found
                kit.writestr(zipfile.ZipInfo(folder), b"")
            for name, path in sorted(files.items()):
                with contextlib.suppress(OSError):  # a module outlives its file
                    kit.writestr(zipfile.ZipInfo(name), path.read_bytes())
        return buffer.getvalue()


def _package(name: str, folder: Path) -> list[tuple[str, str]]:
    """Its sources; none if it has compiled parts, which only an installed copy can load."""
    sources: list[tuple[str, str]] = []
    for place, folders, names in os.walk(folder):
        folders[:] = [each for each in folders if each.isidentifier() and each != "__pycache__"]
        if any(each.endswith(tuple(EXTENSION_SUFFIXES)) for each in names):
            return []
        paths = [Path(place, each) for each in names if each.endswith(".py")]
        sources += [(path.relative_to(folder).as_posix(), str(path)) for path in paths]
        if len(sources) > _MOST_FILES_IN_A_PACKAGE:
            warn(f"the package {name} is too large to travel with calls; install it on the nodes if they need it")
            return []
    return sources


def _imports(path: str) -> Iterator[str]:
    with contextlib.suppress(OSError):
        for source, listed in _IMPORT.findall(Path(path).read_bytes()):
            for words in filter(None, map(bytes.split, (source or listed).split(b","))):
                yield words[0].partition(b".")[0].decode()


def _mark(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        status = os.stat(path)
        return status.st_mtime_ns, status.st_size
    return None
