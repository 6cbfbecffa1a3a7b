"""A pilot's kept-alive connection. It behaves as `towline_pilot.connection` does, without a thread of its own."""

import asyncio
import math
import random
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import httptools
import msgspec

from towline_pilot.connection import BrokerError, BusyError, RefusedError


@dataclass
class Ways:
    """To the brokers of one pilot. It tries first the one that answered last."""

    ports: list[int]
    current: int
    tls: ssl.SSLContext | None

    def candidates(self) -> list[int]:
        return sorted(self.ports, key=lambda port: port != self.current)


class _Socket(asyncio.Protocol):
    def __init__(self, link: "Link", port: int) -> None:
        self.port = port
        self._link = link
        self._parser = httptools.HttpResponseParser(self)
        self._body = b""

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        body, self._body = self._body, b""
        self._link.on_answer(self, self._parser.get_status_code(), body)

    def connection_lost(self, error: Exception | None) -> None:
        self._link.on_loss(self)


class Link:
    """One request at a time, to one route. `then` gets each answer, or a `BrokerError`."""

    def __init__(self, ways: Ways, token: str, route: str, then: Callable[[Any], None]) -> None:
        self._ways, self._then = ways, then
        self._loop = asyncio.get_running_loop()
        self._head = (
            f"POST {route} HTTP/1.1\r\nHost: 127.0.0.1\r\nAccept-Encoding: identity\r\n"
            f"Authorization: Bearer {token}\r\nContent-Length: %d\r\n\r\n"
        ).encode()
        self._socket: _Socket | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._body: bytes | None = None  # while an answer is awaited
        self._untried: list[int] = []
        self._give_up_at = math.inf

    def post(self, message: object, timeout: float) -> None:
        self._body, self._give_up_at = msgspec.json.encode(message), self._loop.time() + timeout
        self._untried = self._ways.candidates()
        if self._socket and self._socket.port == self._ways.current:
            self._send()
        else:
            self._try_next_way()

    def check_time(self, now: float) -> None:
        if now > self._give_up_at:
            self.close()
            self._then(BrokerError("timed out"))

    def close(self) -> None:
        self._body, self._give_up_at = None, math.inf
        if self._connecting:
            self._connecting.cancel()
        self._hang_up()

    def on_answer(self, socket: _Socket, status: int, body: bytes) -> None:
        self._body, self._give_up_at, self._ways.current = None, math.inf, socket.port
        if status == 200:
            self._then(msgspec.json.decode(body))
            return
        self._hang_up()
        cause = body.decode(errors="replace")
        if status == 429:
            self._loop.call_later(random.uniform(1.0, 1.5), self._then, BusyError(cause))
        else:
            self._then(RefusedError(cause) if 400 <= status < 500 else BrokerError(cause))

    def on_loss(self, socket: _Socket) -> None:
        if socket is self._socket:
            self._socket = None
            if self._body is not None:
                self._try_next_way()

    def _send(self) -> None:
        assert self._socket and self._body
        # In two packets, as http.client sends them.
        self._socket.transport.write(self._head % len(self._body))
        self._socket.transport.write(self._body)

    def _try_next_way(self) -> None:
        self._hang_up()
        if self._untried:
            self._connecting = self._loop.create_task(self._connect(self._untried.pop(0)))
        else:
            self._body, self._give_up_at = None, math.inf
            self._then(BrokerError("cannot reach the broker"))

    async def _connect(self, port: int) -> None:
        try:
            _, socket = await self._loop.create_connection(
                lambda: _Socket(self, port), "127.0.0.1", port, ssl=self._ways.tls
            )
        except OSError:
            socket = None
        if socket and not socket.transport.is_closing():
            self._socket = socket
            self._send()
        else:
            self._try_next_way()

    def _hang_up(self) -> None:
        if socket := self._socket:
            self._socket = None
            socket.transport.abort()
