"""Many TCP connections over one pair of byte streams, such as the input and output of an SSH command.

A frame is a connection's number, a kind and a size, in nine bytes, and for DATA that many bytes. Each connection may
have only so much under way, so that one whose reader is slow holds up no other.
"""

from __future__ import annotations

import asyncio
import contextlib
import struct
import time
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable, Coroutine
from itertools import count
from typing import IO, Any

Ends = tuple[StreamReader, StreamWriter]

# The relay's first words: this, and a line of JSON. What comes before it is a banner.
GREETING = b"=towline-relay="
# An end that hears nothing for this long gives up. Both send something every second.
SILENCE_SECONDS = 30.0

_HEADER = struct.Struct("!IBI")
_OPEN, _DATA, _CLOSE, _TAKEN, _PING = range(5)
_BLOCK = 1 << 16
_WINDOW = 1 << 21
_HICCUP_SECONDS = 3.0


class _Connection:
    def __init__(self) -> None:
        self.arrived: asyncio.Queue[bytes] = asyncio.Queue()  # empty bytes end it
        self.under_way = 0
        self.taken = asyncio.Event()


class Tunnel:
    def __init__(self, ends: Ends, connect: Callable[[], Awaitable[Ends]] | None = None) -> None:
        """`connect` makes the onward connection for each one that the other end accepts."""
        self._reader, self._writer = ends
        self._connect = connect
        self._connections: dict[int, _Connection] = {}
        self._numbers = count(1)
        self._tasks: set[asyncio.Future[None]] = set()
        self._writing = asyncio.Lock()
        self.heard_at = self.steady_since = time.monotonic()

    async def run(self) -> None:
        """Until the other end goes, or falls silent."""
        await _first_of(self._receive(), self._keep_alive())
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def accept(self, reader: StreamReader, writer: StreamWriter) -> None:
        async def announce() -> Ends:
            await self._send(number, _OPEN)
            return reader, writer

        number = next(self._numbers)
        self._open(number, announce)

    def _open(self, number: int, connect: Callable[[], Awaitable[Ends]]) -> None:
        self._connections[number] = _Connection()
        task = asyncio.ensure_future(self._carry(number, connect))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _receive(self) -> None:
        while True:
            number, kind, size = _HEADER.unpack(await self._reader.readexactly(_HEADER.size))
            now = time.monotonic()
            self.steady_since = now if now - self.heard_at > _HICCUP_SECONDS else self.steady_since
            self.heard_at = now
            if kind > _PING or size > _BLOCK:
                return
            data = await self._reader.readexactly(size) if kind == _DATA else b""
            connection = self._connections.get(number)
            if kind == _OPEN and self._connect and not connection:
                self._open(number, self._connect)
            elif connection and kind == _TAKEN:
                connection.under_way -= size
                connection.taken.set()
            elif connection:
                connection.arrived.put_nowait(data)

    async def _keep_alive(self) -> None:
        while time.monotonic() - self.heard_at < SILENCE_SECONDS:
            self._writer.write(_HEADER.pack(0, _PING, 0))
            await asyncio.sleep(1.0)

    async def _carry(self, number: int, connect: Callable[[], Awaitable[Ends]]) -> None:
        with contextlib.suppress(OSError):
            reader, writer = await connect()
            with contextlib.closing(writer):
                await _first_of(self._forward(number, reader), self._deliver(number, writer))
        del self._connections[number]
        with contextlib.suppress(OSError):
            await self._send(number, _CLOSE)

    async def _forward(self, number: int, reader: StreamReader) -> None:
        connection = self._connections[number]
        while data := await reader.read(_BLOCK):
            connection.under_way += len(data)
            await self._send(number, _DATA, len(data), data)
            while connection.under_way >= _WINDOW:
                connection.taken.clear()
                await connection.taken.wait()

    async def _deliver(self, number: int, writer: StreamWriter) -> None:
        while data := await self._connections[number].arrived.get():
            writer.write(data)
            await writer.drain()
            await self._send(number, _TAKEN, len(data))

    async def _send(self, number: int, kind: int, size: int = 0, data: bytes = b"") -> None:
        async with self._writing:  # Python 3.9 lets only one task wait in `drain`
            self._writer.write(_HEADER.pack(number, kind, size) + data)
            await self._writer.drain()


async def pipe_reader(pipe: IO[bytes]) -> StreamReader:
    reader = StreamReader(limit=4 * _BLOCK)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
    return reader


async def pipe_writer(pipe: IO[bytes]) -> StreamWriter:
    loop = asyncio.get_running_loop()
    transport, protocol = await loop.connect_write_pipe(lambda: asyncio.StreamReaderProtocol(StreamReader()), pipe)
    return StreamWriter(transport, protocol, None, loop)


async def _first_of(*jobs: Coroutine[Any, Any, None]) -> None:
    """Until one of them ends, or its connection does."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception) and not isinstance(outcome, (OSError, EOFError)):
            raise outcome
