"""Bound a request's line and headers, which uvicorn's fast parser would gather without end."""

import json

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from towline_wire.units import KB, format_size

MAX_HEAD_BYTES = 64 * KB

_CAUSE = f"this request's address and headers are larger than {format_size(MAX_HEAD_BYTES)}"
_BODY = json.dumps({"cause": _CAUSE, "fix": "Check what a proxy on the way adds to them."})
_REFUSAL = (
    "HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-type: application/json\r\nconnection: close\r\n"
    f"content-length: {len(_BODY)}\r\n\r\n{_BODY}"
).encode()


class BoundedProtocol(HttpToolsProtocol):
    """Counts the bytes since the parser last handed anything on, so trailers are bounded too."""

    _gathered = 0

    def data_received(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest and not self.transport.is_closing():
            room = MAX_HEAD_BYTES - self._gathered
            if not room:
                self.transport.write(_REFUSAL)
                self.transport.close()
                return
            piece, rest = rest[:room], rest[room:]
            self._gathered += len(piece)
            super().data_received(piece)  # type: ignore[arg-type]

    def on_headers_complete(self) -> None:
        self._gathered = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._gathered = 0
        super().on_body(body)
