"""Where a relay's connections go from this machine: to a broker that is well."""

import asyncio
import base64
import random
import ssl
import urllib.request
import weakref
from contextlib import closing, suppress
from functools import cached_property
from urllib.parse import unquote, urlsplit

from towline_wire.brokers import AWAY_STATUSES, HEALTH_ROUTE, is_loopback, split_urls
from towline_wire.tls import client_context, fingerprint
from towline_wire.tunnel import Ends

_LOOK_SECONDS = 1.0
_ANSWER_SECONDS = 3.0


class Onward:
    """Pilots behind a relay cannot choose their broker, and their TLS hides its answers from us. So we ask it too."""

    def __init__(self, urls: str, pin: str | None) -> None:
        self._urls = split_urls(urls)
        self._current = random.choice(self._urls)
        self._pin = pin
        self._writers: weakref.WeakSet[asyncio.StreamWriter] = weakref.WeakSet()

    async def connect(self) -> Ends:
        if len(self._urls) == 1:
            return await _connect(self._current)
        for url in self._in_turn():
            with suppress(OSError):
                reader, writer = await asyncio.wait_for(_connect(url), _ANSWER_SECONDS)
                self._move_to(url)
                self._writers.add(writer)
                return reader, writer
        raise ConnectionError(f"none of {', '.join(self._urls)} can be reached")

    async def keep_watch(self) -> None:
        """Until it is cancelled. While none is well, connections stay where they are."""
        while len(self._urls) > 1:
            before = self._current
            for url in self._in_turn():
                if await self._is_well(url):
                    if self._current == before:
                        self._move_to(url)
                    break
            await asyncio.sleep(_LOOK_SECONDS)

    def _in_turn(self) -> list[str]:
        first = self._urls.index(self._current)
        return self._urls[first:] + self._urls[:first]

    def _move_to(self, url: str) -> None:
        if url != self._current:
            self._current = url
            for writer in self._writers:
                writer.transport.abort()  # its pilot connects again at once
            self._writers.clear()

    async def _is_well(self, target: str) -> bool:
        url = urlsplit(target)
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                reader, writer = await _connect(target)
                with closing(writer):
                    if url.scheme == "https" and not await self._is_trusted(writer, url.hostname):
                        return False
                    writer.write(f"GET {url.path}{HEALTH_ROUTE} HTTP/1.1\r\nHost: {url.netloc}\r\n\r\n".encode())
                    return int((await reader.readline()).split()[1]) not in AWAY_STATUSES
        except (OSError, ValueError, IndexError):
            return False

    async def _is_trusted(self, writer: asyncio.StreamWriter, host: str | None) -> bool:
        await writer.start_tls(self._tls, server_hostname=host)
        # The context checks a pin only on a socket, and asyncio's TLS has none.
        certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        return self._pin in (None, fingerprint(certificate))

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return client_context(self._pin)


async def _connect(target: str) -> Ends:
    """Through this machine's HTTP proxy, if it has one for that address."""
    url = urlsplit(target)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    named = urllib.request.getproxies_environment().get(url.scheme)
    if not named or is_loopback(target) or urllib.request.proxy_bypass(host):
        return await asyncio.open_connection(host, port)
    proxy = urlsplit(named if "://" in named else f"http://{named}")
    place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    request = f"CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n"
    if proxy.username:
        secret = base64.b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
        request += f"Proxy-Authorization: Basic {secret}\r\n"
    reader, writer = await asyncio.open_connection(proxy.hostname, proxy.port or 80)
    writer.write(f"{request}\r\n".encode())
    with suppress(EOFError, asyncio.LimitOverrunError):
        if (await reader.readuntil(b"\r\n\r\n")).split()[1:2] == [b"200"]:
            return reader, writer
    writer.close()
    raise ConnectionError("the proxy refused")
