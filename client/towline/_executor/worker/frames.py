"""The file of results: a frame for each call, in order, so that what a crash leaves is still good."""

import struct
from collections.abc import Iterator

# SEVERAL opens the results of an order with more than one call, and END closes any that the worker outlived.
SEVERAL, RETURNED, RAISED, END = range(4)

HEADER = struct.Struct("!BfQ")  # the kind, the call's seconds, and the size of the pickle that follows


def read_frames(data: bytes) -> Iterator[tuple[int, float, memoryview]]:
    """Up to the first that is cut short."""
    view, at = memoryview(data), 0
    while at + HEADER.size <= len(data):
        kind, seconds, size = HEADER.unpack_from(data, at)
        at += HEADER.size + size
        if at <= len(data):
            yield kind, seconds, view[at - size : at]
