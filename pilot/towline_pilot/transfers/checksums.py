"""What a download's checksum must be, where its URL or its server says."""

from __future__ import annotations

import base64
import hashlib
import re
from email.message import Message
from typing import Any, NamedTuple

# RFC 9530's and RFC 3230's headers, S3's own, and the old one. A multipart object's value ends in -N and fits none.
_HEADERS = (
    ("Repr-Digest", r"sha-256=:([\w+/]{43}=):", "sha256"),
    ("Digest", r"(?i)sha-256=([\w+/]{43}=)", "sha256"),
    ("x-amz-checksum-sha256", r"^([\w+/]{43}=)$", "sha256"),
    ("Content-MD5", r"^([\w+/]{22}==)$", "md5"),
)


class Checksum(NamedTuple):
    algorithm: str
    value: str  # in hexadecimal

    def hasher(self) -> Any:
        return hashlib.new(self.algorithm, usedforsecurity=False)


def from_url(url: str) -> Checksum | None:
    found = re.search(r"#sha256=([0-9a-fA-F]{64})$", url)
    return Checksum("sha256", found[1].lower()) if found else None


def from_headers(headers: Message, *, is_amazon: bool) -> Checksum | None:
    for name, pattern, algorithm in _HEADERS:
        if found := re.search(pattern, headers.get(name, "")):
            return Checksum(algorithm, base64.b64decode(found[1], altchars=b"+_").hex())
    # Amazon promises that this is the MD5, unless the object has parts or a key of its own. Other stores do not.
    tag = re.fullmatch(r'"([0-9a-f]{32})"', headers.get("ETag", ""))
    is_plain = headers.get("x-amz-server-side-encryption", "AES256") == "AES256"
    return Checksum("md5", tag[1]) if tag and is_amazon and is_plain else None
