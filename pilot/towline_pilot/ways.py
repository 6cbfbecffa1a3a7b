"""The ways by which this node may reach its broker, and which of them works. All threads share one `Ways`."""

from __future__ import annotations

import http.client
import os
import ssl
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple
from urllib.parse import urlsplit

from towline_pilot.options import Options, broker_url
from towline_pilot.proxies import Proxy, proxy_for
from towline_wire.tls import client_context

BLOCK = 1 << 20
# A firewall that drops packets must not hold up the next way for long.
_CONNECT_SECONDS = 2.0


class Way(NamedTuple):
    url: str
    relayed: bool
    proxy: Proxy | None

    def __str__(self) -> str:
        relay = " (a relay)" if self.relayed else ""
        return f"{self.url}{relay} through the proxy {self.proxy}" if self.proxy else self.url + relay


class Link:
    """An HTTP connection along one way."""

    def __init__(self, way: Way, tls: ssl.SSLContext | None) -> None:
        url, proxy = urlsplit(way.url), way.proxy
        target = url.hostname or "", url.port or (443 if tls else 80)
        host, port = (proxy.host, proxy.port) if proxy else target
        self.way = way
        self.http = (
            http.client.HTTPSConnection(host, port, context=tls, blocksize=BLOCK)
            if tls
            else http.client.HTTPConnection(host, port, blocksize=BLOCK)
        )
        self.prefix = url.path
        self.headers: dict[str, str] = {}
        if proxy and tls:
            self.http.set_tunnel(*target, proxy.headers)
        elif proxy:
            self.prefix, self.headers = way.url, proxy.headers


class Ways:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._by_url: dict[tuple[str, bool], list[Way]] = {}
        self._given = [way for url in options.url for way in self._to(url, relayed=False)]
        self._given += [way for url in options.relay_url for way in self._to(url, relayed=True)]
        self._failed_rounds = 0
        self.current = self._given[0]

    def candidates(self) -> Iterator[Way]:
        """The way that last worked, and then the others, best first."""
        known = [self.current, *self._given]
        yield from (way for position, way in enumerate(known) if way not in known[:position])
        yield from (way for way in self._announced() if way not in known)

    def connect(self, way: Way, timeout: float) -> Link:
        link = Link(way, self._tls if urlsplit(way.url).scheme == "https" else None)
        has_choice = len(self._given) > 1 or self._options.relay_file
        # Longer once all have failed, in case the broker is only slow.
        patience = _CONNECT_SECONDS * min(1 + self._failed_rounds, 3)
        link.http.timeout = min(timeout, patience) if has_choice else timeout
        try:
            link.http.connect()
        except BaseException:
            link.http.close()
            raise
        return link

    def note_success(self, way: Way) -> None:
        self.current, self._failed_rounds = way, 0

    def note_all_failed(self) -> None:
        self._failed_rounds += 1

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return client_context(self._options.pin)

    def _to(self, url: str, *, relayed: bool) -> list[Way]:
        """With the proxy and without: a site's proxy is for the outside, and often cannot reach its own login node."""
        if (url, relayed) not in self._by_url:
            proxy = proxy_for(url, os.environ)
            ways = [Way(url, relayed, None), *([Way(url, relayed, proxy)] if proxy else [])]
            self._by_url[url, relayed] = ways if relayed else ways[::-1]
        return self._by_url[url, relayed]

    def _announced(self) -> list[Way]:
        """A relay may come back on another port or login node, and then says so in its file."""
        if not self._options.relay_file:
            return []
        try:
            with open(self._options.relay_file) as file:
                url = broker_url(file.readline(1024).strip())
        except (OSError, ValueError):
            return []
        # Whoever can write the file must not be able to switch TLS off, and so read the token.
        schemes = {urlsplit(given).scheme for given in self._options.relay_url}
        return self._to(url, relayed=True) if schemes == {urlsplit(url).scheme} else []
