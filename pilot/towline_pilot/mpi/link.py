"""A connection between a gang's leader and one member, on which both have proved that they know the secret."""

from __future__ import annotations

import asyncio
import hmac
import json
import os
import socket
from itertools import count
from typing import Any

LONGEST_MESSAGE = 1 << 22
_NONCE_BYTES = 16
# A node that loses its power closes nothing. The kernel's probes find that out, and spare a process that is only slow.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4, "TCP_USER_TIMEOUT": 30_000}

Message = dict[str, Any]


class Link:
    """Messages hold commands, so each is signed: with the secret, both ends' nonces, its direction and its number."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, *, leading: bool) -> None:
        self._reader, self._writer, self._leading = reader, writer, leading
        self._sent, self._received = count(), count()
        self._key = b""
        self.own_address: str = writer.get_extra_info("sockname")[0]
        self.greeting: Message = {}

    async def greet(self, secret: str, greeting: Message) -> None:
        """Exchange greetings. Raises EOFError if the other end is a stranger."""
        ours = os.urandom(_NONCE_BYTES)
        self._writer.write(ours)
        try:
            self._keep_alive()
            theirs = await self._reader.readexactly(_NONCE_BYTES)
        except OSError as error:
            raise EOFError from error
        self._key = hmac.digest(secret.encode(), ours + theirs if self._leading else theirs + ours, "sha256")
        self.send(greeting)
        self.greeting = await self.receive()

    def send(self, message: Message) -> None:
        body = json.dumps(message).encode()
        self._writer.write(b"%s %s\n" % (self._sign(body, self._leading, next(self._sent)), body))

    async def receive(self) -> Message:
        """Raises EOFError once the other end is gone."""
        try:
            signature, _, body = (await self._reader.readline()).rstrip(b"\n").partition(b" ")
        except (OSError, ValueError) as error:
            raise EOFError from error
        if not hmac.compare_digest(signature, self._sign(body, not self._leading, next(self._received))):
            raise EOFError
        message: Message = json.loads(body)
        return message

    def close(self) -> None:
        self._writer.close()

    def _sign(self, body: bytes, by_leader: bool, number: int) -> bytes:
        return hmac.digest(self._key, b"%d %d %s" % (by_leader, number, body), "sha256").hex().encode()

    def _keep_alive(self) -> None:
        connection = self._writer.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
