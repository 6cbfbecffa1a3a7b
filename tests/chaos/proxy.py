"""An HTTP proxy on loopback, between the broker and all who call it. Each caller has a port of its own.

A trap lies in wait for one kind of exchange, and hands it to one of the functions at the end in place of `relay`.
"""

import asyncio
import contextlib
import json
import re
from collections import Counter
from functools import partial

from towline_wire.sync import SYNC_ROUTE

_BROKEN = (OSError, asyncio.IncompleteReadError)


class Exchange:
    """One request, and the way back to its caller."""

    def __init__(self, proxy, caller, head, body, reader, writer):
        self.proxy, self.caller, self.reader, self._writer = proxy, caller, reader, writer
        self.request = head[:-2] + b"Connection: close\r\n\r\n" + body
        self.body_size = len(body)
        method, target, _ = head.decode().split(" ", 2)
        self._sync = json.loads(body) if target == SYNC_ROUTE else None
        if self._sync:
            proxy.witness.note_offer(self._sync)
            self.kind = "result" if self._sync["ended"] else "sync"
        elif "/blobs/" in target and "/progress" not in target:
            self.kind = "upload" if method == "PUT" else "download"
        elif "/deliveries" in target:
            self.kind = "page" if method == "GET" else "receipt"
        else:
            self.kind = "other"

    @contextlib.asynccontextmanager
    async def upstream(self):
        if self.proxy.broker_port is None or self.caller in self.proxy.cut_off:
            raise ConnectionRefusedError
        reader, writer = await asyncio.open_connection("127.0.0.1", self.proxy.broker_port)
        with contextlib.closing(writer):
            yield reader, writer

    async def ask(self):
        """The broker's reply."""
        async with self.upstream() as (reader, writer):
            writer.write(self.request)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(_length(head))
        if self._sync and head.startswith(b"HTTP/1.1 200"):
            self.proxy.witness.note_answer(self.caller, self._sync, json.loads(body))
        self.proxy.answers[self.caller] += 1
        return re.sub(rb"(?i)connection: close\r\n", b"", head) + body

    async def answer(self, reply):
        if self.caller in self.proxy.cut_off:
            self.hang_up()
        else:
            self._writer.write(reply)
            await self._writer.drain()

    def hang_up(self):
        self._writer.close()


class Proxy:
    def __init__(self, witness, spawn):
        self.witness = witness
        self.broker_port = None  # while it is down
        self.cut_off = set()
        self.answers = Counter()  # by caller
        self.traps = []  # each a kind of exchange, and what to do with the next one
        self._spawn = spawn
        self._servers = []

    async def open_for(self, caller):
        """Gives the URL by which this caller reaches the broker."""
        server = await asyncio.start_server(partial(self._accept, caller), "127.0.0.1", 0)
        self._servers.append(server)
        return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"

    def close(self):
        while self._servers:
            self._servers.pop().close()

    def _accept(self, caller, reader, writer):
        if self._servers:
            self._spawn(self._serve(caller, reader, writer))

    async def _serve(self, caller, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(*_BROKEN):
            while not writer.is_closing():
                head = await reader.readuntil(b"\r\n\r\n")
                body = await _read_body(reader, head)
                head = re.sub(rb"(?i)connection: keep-alive\r\n", b"", head)
                exchange = Exchange(self, caller, head, body, reader, writer)
                await self._handler_for(exchange)(exchange)

    def _handler_for(self, exchange):
        if self.broker_port and exchange.caller not in self.cut_off:
            for trap in self.traps:
                if trap[0] == exchange.kind:
                    self.traps.remove(trap)
                    return trap[1]
        return relay


def _length(head):
    found = re.search(rb"(?i)content-length: (\d+)", head)
    return int(found[1]) if found else 0


async def _read_body(reader, head):
    if b"chunked" not in head:
        return await reader.readexactly(_length(head))
    body = b""
    while True:
        line = await reader.readuntil(b"\r\n")
        body += line + await reader.readexactly(int(line, 16) + 2)
        if not int(line, 16):
            return body


async def relay(exchange):
    await exchange.answer(await exchange.ask())


async def _leave_unanswered(exchange):
    # Only a sync gives up within seconds.
    if exchange.kind == "result":
        await exchange.reader.read()
    exchange.hang_up()


async def drop_request(exchange, random):
    await _leave_unanswered(exchange)


async def drop_reply(exchange, random):
    await exchange.ask()
    await _leave_unanswered(exchange)


async def cut_request(exchange, random, before_hanging_up=lambda: None):
    async with exchange.upstream() as (_, writer):
        writer.write(exchange.request[: -random.randint(1, exchange.body_size)])
        await writer.drain()
        await asyncio.sleep(0.05)
        before_hanging_up()
    exchange.hang_up()


async def cut_reply(exchange, random):
    reply = await exchange.ask()
    await exchange.answer(reply[: random.randrange(len(reply))])
    exchange.hang_up()


async def delay(exchange, random):
    """On the way there and on the way back. Together that may outlast a sync's patience."""
    await asyncio.sleep(random.uniform(0, 2.5))
    reply = await exchange.ask()
    await asyncio.sleep(random.uniform(0, 1))
    await exchange.answer(reply)


async def repeat(exchange, random):
    """Twice at once. The caller gets either reply."""
    replies = await asyncio.gather(exchange.ask(), exchange.ask(), return_exceptions=True)
    if isinstance(reply := random.choice(replies), Exception):
        raise reply
    await exchange.answer(reply)


async def reorder(exchange, random):
    """The caller sees it fail, and it arrives after some of that caller's later requests."""
    answers = exchange.proxy.answers
    due = answers[exchange.caller] + random.randint(1, 4)
    exchange.hang_up()
    while answers[exchange.caller] < due:
        await asyncio.sleep(0.05)
    await exchange.ask()
