"""Messages between the pilot and one of its slots."""

from __future__ import annotations

import marshal
import socket
from typing import Any


class Channel:
    """Raises EOFError once the other process is gone."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def send(self, message: Any) -> None:
        data = marshal.dumps(message)
        try:
            self._socket.sendall(len(data).to_bytes(4, "big") + data)
        except ConnectionError:
            raise EOFError from None

    def receive(self) -> Any:
        return marshal.loads(self._read(int.from_bytes(self._read(4), "big")))

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            try:
                block = self._socket.recv(size - len(data))
            except ConnectionError:
                block = b""
            if not block:
                raise EOFError
            data += block
        return data
