"""What goes to a login node that lacks Towline: our packages, and perhaps the libraries that are installed here."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import metadata

_NAME_AND_EXTRAS = re.compile(r"([\w.-]+)\s*(?:\[(.*?)\])?")
_OF_EXTRA = re.compile(r"""extra\s*==\s*["']([^"']+)""")


def requirements(distribution: str = "towline", extras: Iterable[str] = ()) -> list[str]:
    return [
        requirement
        for requirement in metadata.requires(distribution) or ()
        if not (extra := _OF_EXTRA.search(requirement)) or extra[1] in extras
    ]


def pack(own: dict[str, bytes], *, with_libraries: bool) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in (own | (dict(_library_files()) if with_libraries else {})).items():
            archive.writestr(name, content)
    return buffer.getvalue()


def _library_files() -> Iterator[tuple[str, bytes]]:
    for library in _libraries():
        for file in library.files or ():
            if file.parts[0] not in ("..", "/") and "__pycache__" not in file.parts:
                with suppress(FileNotFoundError):
                    yield file.as_posix(), file.read_binary()


def _libraries() -> list[metadata.Distribution]:
    """What we need, directly or not. One that is not installed is meant for another platform."""
    found: dict[str, metadata.Distribution] = {}
    wanted = requirements()
    for requirement in wanted:
        named = _NAME_AND_EXTRAS.match(requirement)
        assert named
        with suppress(metadata.PackageNotFoundError):
            library = metadata.distribution(named[1])
            found[library.name] = library
            extras = re.findall(r"[\w.-]+", named[2] or "")
            wanted += [each for each in requirements(named[1], extras) if each not in wanted]
    return list(found.values())
