"""URLs of inputs and outputs, as the client and the pilot both read them."""

from __future__ import annotations

import re

BUILT_IN_SCHEMES = ("file", "http", "https", "s3")
# An input of this size is worth choosing a pilot for.
BULKY_BYTES = 8 << 20

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")


def scheme_of(text: str) -> str | None:
    """None for a path."""
    found = _SCHEME.match(text)
    return found[1].lower() if found else None


def public(url: str) -> str:
    """Without its password and query, where a presigned URL has its secret. For messages and listings."""
    if scheme_of(url) in (None, "file", "s3"):
        return url  # there ? and # are part of a name
    return re.sub(r"(?<=://)[^/]*@", "", re.split("[?#]", url)[0], count=1)


def file_path(url: str) -> str:
    """As under HTCondor, the rest of a file:// URL is a plain path, with no escapes."""
    return url[len("file://") :].removeprefix("localhost")
