"""Fit the process for thousands of pilots, each of which keeps two connections open."""

import asyncio.sslproto
import gc
import resource
from contextlib import suppress

from towline_wire.units import KB

# No higher, since sites' commands inherit it, and some hand it on to jobs. macOS may refuse the first.
_OPEN_FILES = (65_536, 10_240)
# What a request allocates outlives many of Python's usual collections, and so would cause full ones every few seconds.
_YOUNG_OBJECTS = 50_000


def widen_limits() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILES:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if 0 <= soft < allowed:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
                break
    gc.set_threshold(_YOUNG_OBJECTS)
    # asyncio fills a buffer of this size for every TLS connection. Its own 256 KB would come to gigabytes.
    asyncio.sslproto.SSLProtocol.max_size = 32 * KB
