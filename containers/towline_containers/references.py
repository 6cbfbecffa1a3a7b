"""The names of images: paths and registry URLs."""

from __future__ import annotations

import re

_LOOPBACK_URL = re.compile(r"\w+://(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?/")


def is_url(image: str) -> bool:
    """Whether the runtime fetches `image`. Archives and Docker's own store are named without slashes."""
    return re.match(r"[a-z][\w+-]*://|(docker-archive|docker-daemon|oci|oci-archive):", image) is not None


def on_loopback(image: str) -> bool:
    """Whether the image lies in a registry on this machine, which needs no TLS."""
    return _LOOPBACK_URL.match(image) is not None
