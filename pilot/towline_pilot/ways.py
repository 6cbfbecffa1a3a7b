"""The ways by which this node may reach its broker, and which of them works. All threads share one `Ways`."""

from __future__ import annotations

import contextlib
import http.client
import os
import random
import socket
import ssl
from collections.abc import Iterator
from functools import cached_property, partial
from typing import NamedTuple
from urllib.parse import urlsplit

from towline_pilot.options import Options
from towline_pilot.proxies import Proxy, proxy_for
from towline_wire.brokers import AWAY_STATUSES, HEALTH_ROUTE, checked_url, split_urls
from towline_wire.lookout import Lookout, cut
from towline_wire.tls import client_context

BLOCK = 1 << 20
# A firewall that drops packets must not hold up the next way for long.
_CONNECT_SECONDS = 2.0
# With several brokers: how long one may be silent before it is asked whether it is well, and then has to say so.
_SHORTEST_PATIENCE, _LONGEST_PATIENCE = 0.3, 3.0
_USUAL_LEASE = 60.0
# UnicodeError is for a host name that cannot be encoded.
NETWORK_ERRORS = (OSError, http.client.HTTPException, UnicodeError)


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
        self.socket: socket.socket  # once connected. `http` lets go of it before a last answer has been read.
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
        # In an order of this pilot's own, so that pilots spread over the brokers, and again when one fails.
        brokers = [url for urls in map(split_urls, options.url) for url in random.sample(urls, len(urls))]
        self._given = [way for url in brokers for way in self._to(url, relayed=False)]
        self._given += [way for url in options.relay_url for way in self._to(url, relayed=True)]
        self._failed_rounds = 0
        self._hung: str | None = None  # the URL of the broker that last did
        self._lookout = Lookout(self._answers)
        self._lookouts_link: Link | None = None
        self.has_several_brokers = len(set(brokers)) > 1
        self.lease = _USUAL_LEASE
        self.current = self._given[0]

    def candidates(self) -> Iterator[Way]:
        """The way that last worked, and then the others, best first."""
        yield (first := self.current)
        known = dict.fromkeys([first, *self._best_first()])
        yield from (way for way in known if way != first)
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
        link.socket = link.http.sock
        return link

    @contextlib.contextmanager
    def watching(self, link: Link, *, is_parked: bool) -> Iterator[None]:
        """Raises `socket.timeout` if the broker hangs meanwhile. Behind a relay, the relay's other end sees to that."""
        if link.way.relayed or not self.has_several_brokers:
            yield
            return
        patience = max(self._patience(), self.lease / 8 if is_parked else 0.0)
        with self._lookout.watching(link.way, patience, partial(cut, link.socket)) as watch:
            try:
                yield
            except NETWORK_ERRORS as error:
                if not (watch.is_given_up or isinstance(error, socket.timeout)):
                    raise
            else:
                if not watch.is_given_up:
                    return self._lookout.note_heard(link.way)
        if link.way == self.current:
            self._hung = link.way.url
            self._move_to(self._best_first()[0])
        raise socket.timeout("it has stopped answering")

    def note_success(self, way: Way) -> None:
        self._failed_rounds = 0
        self._move_to(way)

    def note_all_failed(self) -> None:
        self._failed_rounds += 1

    def _move_to(self, way: Way) -> None:
        left, self.current = self.current, way
        if left.url != way.url:
            # So that the parked request comes along. Transfers go on from where they were.
            self._lookout.give_up(lambda watch: watch.peer == left)

    def _best_first(self) -> list[Way]:
        return sorted(self._given, key=lambda way: (way.url == self._hung, way.relayed))

    def _patience(self) -> float:
        return min(max(self.lease / 20, _SHORTEST_PATIENCE), _LONGEST_PATIENCE) * min(1 + self._failed_rounds, 4)

    def _answers(self, way: Way) -> bool:
        """Over a kept connection, since idle pilots ask often, and a TLS handshake is dear to the broker."""
        kept, self._lookouts_link = self._lookouts_link, None
        if kept:
            try:
                if kept.way == way and kept.http.sock:
                    return self._is_well(kept)
                kept.http.close()
            except socket.timeout:
                return False
            except NETWORK_ERRORS:
                pass  # closed meanwhile
        try:
            return self._is_well(self.connect(way, self._patience()))
        except NETWORK_ERRORS:
            return False

    def _is_well(self, link: Link) -> bool:
        try:
            link.http.sock.settimeout(self._patience())
            link.http.request("GET", link.prefix + HEALTH_ROUTE, headers={"Content-Length": "0", **link.headers})
            response = link.http.getresponse()
            response.read()
        except NETWORK_ERRORS:
            link.http.close()
            raise
        self._lookouts_link = link
        return response.status not in AWAY_STATUSES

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
                url = checked_url(file.readline(1024).strip())
        except (OSError, ValueError):
            return []
        # Whoever can write the file must not be able to switch TLS off, and so read the token.
        schemes = {urlsplit(given).scheme for given in self._options.relay_url}
        return self._to(url, relayed=True) if schemes == {urlsplit(url).scheme} else []
