"""Send a blob, or a range of it, from wherever it is kept."""

import logging
import re
from collections.abc import AsyncIterator
from pathlib import Path
from typing import BinaryIO

from starlette.datastructures import Headers
from starlette.responses import FileResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from towline_broker.store.blobs import Shelved, file_is_missing
from towline_broker.store.incoming import BLOCK_BYTES
from towline_broker.store.shared_keepers import off_loop
from towline_broker.store.shelf import ShelfError

_MEDIA_TYPE = "application/octet-stream"
_ONE_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})")

log = logging.getLogger(__name__)


def blob_response(blob: bytes | Path | Shelved) -> Response:
    if isinstance(blob, bytes):
        return Response(blob)
    if isinstance(blob, Shelved):
        return _ShelvedResponse(blob)
    response = FileResponse(blob, media_type=_MEDIA_TYPE)
    response.chunk_size = BLOCK_BYTES
    return response


class _ShelvedResponse(Response):
    def __init__(self, blob: Shelved) -> None:
        super().__init__()
        self._blob = blob

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        shelf, name, size = self._blob
        asked = _asked_range(Headers(scope=scope).get("range", ""), size)
        start, stop = asked or (0, size)
        if asked and start >= stop:
            return await Response(status_code=416, headers={"Content-Range": f"bytes */{size}"})(scope, receive, send)
        headers = {"Accept-Ranges": "bytes", "Content-Length": str(stop - start)}
        headers |= {"Content-Range": f"bytes {start}-{stop - 1}/{size}"} if asked else {}
        try:
            file = await off_loop(shelf.open, name, start)
        except FileNotFoundError:
            raise file_is_missing() from None
        with file:
            response = StreamingResponse(_blocks(file, stop - start), 206 if asked else 200, headers, _MEDIA_TYPE)
            try:
                await response(scope, receive, send)
            except (ShelfError, OSError, EOFError) as error:
                # The connection is then closed, and the reader asks for the rest.
                log.warning("a download of %s broke off: %s", name, str(error).splitlines()[0])


def _asked_range(header: str, size: int) -> tuple[int, int] | None:
    """None for the whole, which is also a right answer to several ranges."""
    match = _ONE_RANGE.fullmatch(header)
    if not match or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return max(0, size - int(last)), size
    return int(first), min(size, int(last) + 1) if last else size


async def _blocks(file: BinaryIO, count: int) -> AsyncIterator[bytes]:
    while count:
        block = await off_loop(file.read, min(BLOCK_BYTES, count))
        if not block:
            raise EOFError("the file is shorter than its record says")
        count -= len(block)
        yield block
