"""Read the files that people write, however their editor saved them."""

import codecs
from pathlib import Path

from towline_core.errors import InputError, Position
from towline_wire.units import format_size

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, *, limit: int, named_at: Position | None = None, fallback: str | None = None) -> str:
    """The file's text with plain newlines. `named_at` is where another file names this one."""
    return decode(_read(path, str(path), limit, named_at), str(path), fallback)


def read_standard_input(*, limit: int) -> str:
    return decode(_read(0, "standard input", limit, None), "standard input")


def _read(source: Path | int, name: str, limit: int, named_at: Position | None) -> bytes:
    try:
        with open(source, "rb", closefd=isinstance(source, Path)) as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}", fix="Check the path.", place=named_at) from None
    if len(data) > limit:
        raise InputError(f"{name} is larger than the limit of {format_size(limit)}", fix="Split it.", place=named_at)
    return data


def decode(data: bytes, name: str, fallback: str | None = None) -> str:
    """With plain newlines. `fallback` is the encoding of what has no mark, and is not UTF-8."""
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if fallback and encoding == "utf-8-sig":
            return decode(data.decode(fallback, "replace").encode(), name)
        cause, line = "this is not UTF-8 text", data.count(b"\n", 0, error.start) + 1
    else:
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
        cause, line = "this is not a text file: it holds a NUL byte", text.count("\n", 0, text.index("\0")) + 1
    raise InputError(cause, fix="Save the file as plain UTF-8 text.", place=Position(name, line))
